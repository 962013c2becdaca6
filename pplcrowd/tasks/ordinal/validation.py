"""How `compare` scores held-out levels: as it does classes."""

from pplcrowd.tasks.classification.validation import HeldOutClasses


class HeldOutLevels(HeldOutClasses):
    methods = methods_with_features = ("majority-vote", "auto")


VALIDATION = HeldOutLevels
