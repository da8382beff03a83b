"""Models of the loss as a curve over a continuous action, one curve for each context.

They have two stages. The first sums a context up in two *indices*: how high its curve
lies, and how steeply it rises. The second fits a smooth surface over the action and
those indices, taken out of fold, and so finds the curves' shape in few dimensions.
What is fitted is kept in plain dictionaries, because saved models hold it.
"""
