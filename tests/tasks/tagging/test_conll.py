import warnings

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pplcrowd import read_conll
from pplcrowd.errors import CrowdWarning, InputError
from pplcrowd.tasks.tagging.conll import format_conll

CLEAN = "Zoë B-PER B-PER ?\nRoy I-PER O ?\n? O O ?\n\n# O ? O\nRome B-LOC ? O\n"
TOKENS = [["Zoë", "Roy", "?"], ["#", "Rome"]]
TAGS = [{1: ["B-PER", "I-PER", "O"], 2: ["B-PER", "O", "O"]}, {1: ["O", "B-LOC"], 3: ["O", "O"]}]
AWKWARD = ["?", "#", "=", '"', "é", "New York", "1\xa0000", "a\u2028b", "token", "O", "# a"]
reuses_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])


@pytest.fixture
def write(tmp_path):
    def write(content, name="tags.txt"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", "   ").replace("\n", " \n"),
        CLEAN.replace(" ?", " ").replace(" ", "\t").replace("\n\n", "\n\t\t\t\n"),
        "\n\n" + CLEAN.replace("\n\n", "\n\n\n").rstrip(),
        "-DOCSTART- -X- O\n\n" + CLEAN.replace("\n\n", "\n-DOCSTART- O O O\n"),
        "# sent_id = 1\n" + CLEAN,
        CLEAN.replace("B-", "I-"),
        CLEAN.replace("I-PER", "E-PER").replace("B-LOC", "S-LOC"),
    ],
)
def test_every_ordinary_saving_reads_as_the_clean_file(write, content):
    tagged = read_conll(write(content))
    assert (tagged.tokens, tagged.tags) == (TOKENS, TAGS)
    assert tagged.classes == ["O", "B-LOC", "I-LOC", "B-PER", "I-PER"]


@pytest.mark.parametrize("header", ["Token ann bob cy\n", "# global.columns = FORM ann bob cy\n"])
def test_a_header_names_the_annotators(write, header):
    tagged = read_conll(write(header + CLEAN))
    assert tagged.tokens == TOKENS
    assert tagged.tags[1] == {"ann": ["O", "B-LOC"], "cy": ["O", "O"]}


def test_a_first_token_that_is_the_word_token_is_no_header(write):
    assert read_conll(write("Word O B-X\nup O O\n")).tokens == [["Word", "up"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("Roy I-PER O", "Roy I-PER"), "line 2: 3 columns where the file has 4"),
        (CLEAN.replace("Zoë", "Zoë Jr"), "line 1: 5 columns where the file has 4"),
        (CLEAN.replace("B-LOC", "LOC"), "line 6: 'LOC' is not a span tag"),
        ("EU NNP B-ORG\nsaid VBD O\n", "line 1: 'NNP' is not a span tag"),
        ("a\tO\n\tO\n", "line 2: there are tags but no token"),
        ("item,annotator,label\n1,a,cat\n", "line 1: there is no tag after"),
        ("a ? ?\n", "There are no tags"),
        ("token ann ann\na O B-X\n", "names an annotator twice"),
        ("\n\n", "no tokens"),
    ],
)
def test_a_faulty_file_is_refused_with_its_line(write, content, message):
    with pytest.raises(InputError, match=message):
        read_conll(write(content))


def test_missing_last_column_and_letter_case(write):
    assert read_conll(write(CLEAN.replace(" ?", " _")), missing="_").tags == TAGS
    assert read_conll(write("EU NNP B-ORG\nsaid VBD O\n"), last_column=True).tags == [{1: ["B-ORG", "O"]}]
    with pytest.warns(CrowdWarning, match="letter case"):
        assert read_conll(write(CLEAN.replace("I-PER O", "i-per o"))).tags == TAGS
    assert "B-per" in read_conll(write(CLEAN.replace("B-LOC", "B-per")), exact_labels=True).classes


def test_several_files(write):
    ann, bob = write("Al NNP B-PER\nran VBD O\n", "ann.txt"), write("Al O\nran O\n", "bob.txt")
    other = write("Jo B-PER\nran O\n", "other.txt")
    assert read_conll([ann, bob], annotator_per_file=True).tags == [
        {"ann": ["B-PER", "O"], "bob": ["O", "O"]}
    ]
    assert read_conll([bob, other]).tags == [{1: ["O", "O"]}, {1: ["B-PER", "O"]}]
    with pytest.raises(InputError, match=r"other\.txt, line 1: the sentence 'Jo ran' is not"):
        read_conll([ann, other], annotator_per_file=True)
    with pytest.raises(InputError, match="--annotator-per-file"):
        read_conll([bob, write("Al B-PER\nran O\n")])
    with pytest.raises(InputError, match="cannot be matched"):
        read_conll([bob, write(CLEAN)])


@reuses_folder
@given(st.lists(st.lists(st.sampled_from(AWKWARD), min_size=1), min_size=1))
def test_what_is_written_reads_back(write, sentences):
    tags = [["B-X"] * len(sentence) for sentence in sentences]
    tagged = read_conll(write(format_conll(sentences, tags)))
    assert (tagged.tokens, [each[1] for each in tagged.tags]) == (sentences, tags)


@settings(reuses_folder, max_examples=150)
@given(
    st.binary()
    | st.lists(st.sampled_from([*" \t\n\r?Oo#=x", "B-X", "I-", "token", "-DOCSTART-"])).map("".join)
)
def test_any_content_gives_sentences_or_our_own_error(write, content):
    try:
        with warnings.catch_warnings(action="ignore"):
            tagged = read_conll(write(content))
    except InputError:
        return
    assert tagged.annotations.n_items == sum(map(len, tagged.tokens)) > 0


def test_the_real_crowd_has_its_published_size(shared_data):
    tagged = read_conll(shared_data / "conll_ner" / "answers.txt")
    assert (len(tagged), tagged.annotations.n_annotators, tagged.annotations.n_labels) == (5985, 47, 366370)
