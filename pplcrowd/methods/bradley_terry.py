"""Bradley and Terry's model, in which all annotators are alike. With features it is the usual reward model."""

from pplcrowd.methods.shared.comparisons import comparison_method

METHODS = [comparison_method("bradley-terry", "all annotators are alike", pooled=False)]
