"""From an e-mail experiment's CSV to a rule, a budget and serving.

A shop sent each customer a newsletter, a voucher or nothing, drawn at random, and
recorded who then visited. We ask whether personalising pays, what the rule is, and
whom to write to if the money is short.
"""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from skcrm import BudgetClassifier, PolicyTreeClassifier, sample_actions
from skcrm.evaluation import policy_report
from skcrm.io import read_table
from skcrm.plotting import BudgetDisplay

rng = np.random.default_rng(0)


def make_customers(n):
    spent = np.where(rng.random(n) < 0.1, np.nan, rng.lognormal(5, 0.8, n).round(2))
    channel = rng.choice(["phone", "store", "web"], n)
    months = rng.integers(1, 13, n)
    return pd.DataFrame({"months_away": months, "spent": spent, "channel": channel})


def chance_of_visit(customers, sent):
    """The truth, which the learners never see."""
    news = np.where(customers["channel"] == "web", 0.15, -0.05)
    voucher = np.where(customers["months_away"] > 8, 0.3, -0.03)
    return 0.15 + np.select([sent == "newsletter", sent == "voucher"], [news, voucher])


log = make_customers(12_000)
log["sent"] = rng.choice(["nothing", "newsletter", "voucher"], len(log))
log["visit"] = rng.binomial(1, chance_of_visit(log, log["sent"]))

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "experiment.csv")
    log.to_csv(path, index=False)
    X, feedback = read_table(path, action="sent", reward="visit", propensity=1 / 3)
X_train, X_test, train, test = train_test_split(X, feedback, random_state=0)
visits = {"outcome": "visit", "higher_is_better": True}

# What is the rule, and does it beat sending everybody the same?
tree = PolicyTreeClassifier(random_state=0).fit(X_train, train)
print(tree.export_text())
print(policy_report(tree, X_test, test, segments="channel", **visits))

# A voucher costs ten times a newsletter, and there are 0.20 to spend per customer.
costs = {"newsletter": 0.1, "voucher": 1.0}
model = BudgetClassifier(
    PolicyTreeClassifier(), costs=costs, budget=0.2, random_state=0
)
model.fit(X_train, train)
BudgetDisplay.from_estimator(model, X_test, test, **visits)

# Serve the rule in a database, or a whole mailing within the budget.
today = make_customers(2000)
with closing(sqlite3.connect(":memory:")) as database:
    today.to_sql("customers", database)
    query = f"SELECT {tree.export_sql()} AS send, COUNT(*) FROM customers GROUP BY send"
    print(database.execute(query).fetchall())
mailing = model.allocate(today)
print(
    f"Cost per customer {np.mean([costs.get(sent, 0) for sent in mailing]):.3f}, "
    f"true visits per customer {chance_of_visit(today, mailing).mean():.3f}"
)

# To learn from the next log too, explore a little. That spends outside the budget.
sent, chances = sample_actions(model, today, epsilon=0.05)
print(today.assign(sent=sent, chance=chances).head())
