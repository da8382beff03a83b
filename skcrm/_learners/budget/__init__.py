"""The best actions under a limit on their mean cost."""
