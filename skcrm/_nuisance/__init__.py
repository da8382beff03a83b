"""Models of the loss and of the logger, which estimates and learners build on."""

# Each kind of action registers its loss models when its module is imported.
from skcrm._nuisance import slate_losses  # noqa: F401
from skcrm._nuisance.curves import loss_model as curve_losses  # noqa: F401
