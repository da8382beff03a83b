"""A softmax over the scores of several members, weighted on held-out rows.

`views` turns the contexts into the members' inputs. `members` chooses the members,
which `linear_members` and `estimator_members` fit to the `targets`. `blend` weighs
them, and `fitting` runs these steps. What is kept is plain data for `prediction`.
"""
