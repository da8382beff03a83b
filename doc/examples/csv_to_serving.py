"""From a CSV with categories to a served policy.

A shop has been sending each customer one of three messages, and saved the log from a
German spreadsheet. We check it, learn a better rule, judge that rule on rows that it
never saw, and serve it so that the next log can be learned from too.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from skcrm import CRMClassifierCV, make_table_encoder, sample_actions
from skcrm.evaluation import check_log, compare
from skcrm.io import read_table

rng = np.random.default_rng(0)
MESSAGES, CHANCES = np.array(["mail", "sms", "voucher"]), np.array([0.5, 0.3, 0.2])


def make_customers(n):
    towns = rng.choice(["New Town", "Köln", "Oslo"], n)
    ages = np.where(rng.random(n) < 0.05, np.nan, rng.integers(18, 80, n))
    return pd.DataFrame({"town": towns, "age": ages})


def chance_of_sale(customers, messages):
    """The truth, which the learner never sees."""
    liked = np.where(customers["age"] < 40, "sms", "mail")
    liked = np.where(customers["town"] == "Oslo", "voucher", liked)
    return np.where(messages == liked, 0.4, 0.1)


log = make_customers(4000)
chosen = rng.choice(3, len(log), p=CHANCES)
log["message"], log["chance"] = MESSAGES[chosen], CHANCES[chosen]
log["sale"] = rng.binomial(1, chance_of_sale(log, log["message"]))

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "messages.csv")
    log.to_csv(path, sep=";", decimal=",", encoding="cp1252", index=False)
    X, feedback = read_table(path, action="message", reward="sale", propensity="chance")

print(check_log(X, feedback))

model = make_pipeline(make_table_encoder(), CRMClassifierCV(random_state=0))
X_train, X_test, train, test = train_test_split(X, feedback, random_state=0)
model.fit(X_train, train)
print(compare(model, X_test, test))

# A little exploration keeps every message in the next log.
today = make_customers(2000)
messages, chances = sample_actions(model, today, epsilon=0.1, random_state=0)
print(today.assign(message=messages, chance=chances).head())
print(
    f"True sales a customer: {chance_of_sale(log, log['message']).mean():.3f} before, "
    f"{chance_of_sale(today, messages).mean():.3f} now"
)
