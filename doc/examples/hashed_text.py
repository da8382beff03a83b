"""Route messages written without spaces, through hashed characters.

Chinese, Japanese and Thai mark no word boundaries. Single characters and pairs of
them need no tokeniser, and hashing them needs no vocabulary. Too few hash bits make
them collide. The picture is saved as hashed_text.png in the current folder.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.pipeline import make_pipeline

from skcrm import Feedback, NormPOEMClassifier
from skcrm.evaluation import estimate_risk

rng = np.random.default_rng(0)
DESKS = np.array(["billing", "delivery", "repairs", "returns"])

# A made-up language: words of two characters, which the desks' own words share.
characters = [chr(0x4E00 + offset) for offset in range(60)]
words = rng.permutation(
    [first + second for first in characters for second in characters]
)
desk_words, common_words = words[:100].reshape(len(DESKS), -1), words[100:300]


def make_messages(n_rows):
    """Return messages, and the desk that can answer each."""
    desks = rng.integers(len(DESKS), size=n_rows)
    own = desk_words[desks[:, None], rng.integers(25, size=(n_rows, 3))]
    rows = rng.permuted(np.hstack([own, rng.choice(common_words, (n_rows, 6))]), axis=1)
    return np.array(["".join(row) for row in rows]), DESKS[desks]


# The running system picked a desk at random, and learned only if that one could answer.
messages, right_desks = make_messages(8000)
chosen = rng.choice(DESKS, size=len(messages))
feedback = Feedback(chosen, chosen != right_desks, np.full(len(chosen), 1 / len(DESKS)))
train, test = slice(6000), slice(6000, None)

bits = [4, 6, 8, 10, 12, 14]
figure, ax = plt.subplots(figsize=(6.4, 4), layout="constrained")
for label, longest in [("characters", 1), ("characters and pairs", 2)]:
    errors, estimates = [], []
    for n_bits in bits:
        policy = make_pipeline(
            HashingVectorizer(
                analyzer="char", ngram_range=(1, longest), n_features=2**n_bits
            ),
            NormPOEMClassifier(),
        ).fit(messages[train], feedback[train])
        # A real log offers only the estimate. Here the truth is known too.
        estimate = estimate_risk(policy, messages[test], feedback[test], greedy=True)
        estimates.append(estimate.risk)
        errors.append(np.mean(policy.predict(messages[test]) != right_desks[test]))
        print(
            f"{label}, {n_bits} bits: {errors[-1]:.1%} misrouted, "
            f"{estimate.risk:.1%} estimated from the log"
        )
    (line,) = ax.plot(bits, errors, marker="o", label=label)
    ax.plot(
        bits, estimates, ":", color=line.get_color(), label="estimated from the log"
    )

ax.axhline(feedback.losses.mean(), color="grey", linestyle="--", label="running system")
ax.set(xlabel="Hash bits", ylabel="Share of messages misrouted", ylim=(0, 0.8))
ax.legend(loc="upper right", bbox_to_anchor=(1, 0.9), frameon=False)
figure.savefig("hashed_text.png", dpi=110)
