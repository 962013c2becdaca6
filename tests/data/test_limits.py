import re

import pytest

from pplcrowd.data import limits
from pplcrowd.errors import InputError


@pytest.mark.parametrize(("n_annotators", "n_classes"), [(6000, 2000), (100_000, 100), (22, 5000)])
def test_either_way_out_that_a_refusal_of_confusions_names_is_enough_and_no_more(n_annotators, n_classes):
    with pytest.raises(InputError, match="Merge rare classes") as refusal:
        limits.check_confusions(n_annotators, n_classes)
    advice = re.search(r"at most ([\d,]+) are left, or keep only the ([\d,]+) annotators", str(refusal.value))
    classes, annotators = (int(number.replace(",", "")) for number in advice.groups())
    limits.check_confusions(n_annotators, classes)
    limits.check_confusions(annotators, n_classes)
    for sizes in ((n_annotators, classes + 1), (annotators + 1, n_classes)):
        with pytest.raises(InputError):
            limits.check_confusions(*sizes)
