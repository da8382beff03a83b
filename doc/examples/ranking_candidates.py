"""Rank articles that the log never showed.

Each visit offers a few articles, and the log says which one was shown and whether it
was clicked. The policy scores an article by its features, so it can rank tomorrow's.
"""

import numpy as np
from scipy.special import expit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcrm import (
    Candidates,
    CandidateTransformer,
    Feedback,
    NormPOEMClassifier,
    sample_actions,
)
from skcrm.evaluation import compare

rng = np.random.default_rng(0)
TOPICS = ["sport", "politics", "science", "food"]


def make_day(n_visits, n_articles=30):
    """Return candidates, what each visit offers, and the true click chances."""
    interests = rng.normal(size=(n_visits, len(TOPICS)))
    topics = rng.dirichlet(np.full(len(TOPICS), 0.3), size=n_articles)
    minutes = rng.uniform(1, 15, size=n_articles)
    articles = np.column_stack([topics, minutes])
    # Visits differ in which articles they offer, and in how many.
    available = rng.random((n_visits, n_articles)) < 0.2
    available[np.arange(n_visits), rng.integers(n_articles, size=n_visits)] = True
    # The learner never sees this: readers like their own topics, and short pieces.
    click_chances = expit(1.5 * interests @ topics.T - 0.1 * minutes - 1.5)
    return (
        Candidates.from_context(interests, articles, available),
        available,
        click_chances,
    )


# Yesterday's system showed one of the available articles at random.
X, available, click_chances = make_day(8000)
chances = available / available.sum(axis=1, keepdims=True)
shown = np.where(available, rng.random(available.shape), -1).argmax(axis=1)
logged = np.arange(len(X)), shown
clicked = rng.random(len(X)) < click_chances[logged]
feedback = Feedback(shown, losses=-1.0 * clicked, propensities=chances[logged])
print(X)

# Learn on the earlier visits, and judge on the later ones.
policy = make_pipeline(CandidateTransformer(StandardScaler()), NormPOEMClassifier())
policy.fit(X[:6000], feedback[:6000])
print("Against the running system:", compare(policy, X[6000:], feedback[6000:]).verdict)

# Today every article is new.
X, available, click_chances = make_day(2000)
visits = np.arange(len(X))
at_random = np.mean(click_chances.mean(axis=1, where=available))
learned = click_chances[visits, policy.predict(X)].mean()
best = click_chances.max(axis=1, where=available, initial=0).mean()
print(
    f"Click rate: {at_random:.1%} at random, {learned:.1%} learned, {best:.1%} at best"
)

print("The first visit's ranking:")
probabilities = policy.predict_proba(X[:1])[0]
for article in sorted(np.flatnonzero(available[0]), key=lambda a: -probabilities[a]):
    print(
        f"  article {article:2}: shown with probability {probabilities[article]:.2f}, "
        f"true chance of a click {click_chances[0, article]:.2f}"
    )

# Serve with a little exploration. These two columns go into tomorrow's log.
shown, propensities = sample_actions(policy, X, epsilon=0.1, random_state=0)
print("Served:", shown[:3], "with propensities", propensities[:3].round(2))
