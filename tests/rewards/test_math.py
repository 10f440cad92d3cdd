import pytest

from tests.support.rewards import connected, reply, score

RIGHT = [
    ("1/2", "0.5"),
    ("0.5", r"\boxed{\frac12}"),
    (r"\frac12", "It comes to 1/2."),
    (r"\boxed{\frac12}", "1/2"),
    ("She sold 48/2 = <<48/2=24>>24 for $5, then $6.\n#### 1,000", "1000"),
    (1000, "Half is 500.\n#### 1,000"),
    ("1000", "1 000"),
    ("1000", "That makes $1,000."),
    (72, "48 + 24 = 72"),
    (72, "**72**"),
    (72, "72."),
    (72, "It is 72"),
    (72, "72 clips"),
    (72, "The answer is 72 clips, after 3 days."),
    (72, "**Answer:** 72"),
    (72, "The answer to 48 + 24 is 72 clips in 2 months."),
    (72, "To find the answer, take 48 and add 24. That makes 72."),
    (72, "So the answer is:\n\\[\n72\n\\]\nfor 2 months."),
    (72, "**Final answer:**\n$$\n72\n$$"),
    (72, "Here is the answer:\n\n1. April: 48\n2. May: 24\n\nSo she sold 72."),
    (72, "Answer: She sold 48 in April.\nIn May she sold 24.\nThe answer is 72."),
    (72, "Answer: 48 / 2 = 24 in May.\n48 + 24 = 72"),
    (72, "Answer: 72\nThat took 2 steps."),
    (-10, "It is −10 degrees."),
    (72, "By 2020, 72 had gone."),
    (72, "Of 3, 5 and 72, the largest is 72."),
    (72, "#### Step 1\nAdd 48.\n#### 2. Add 24\nSo \\boxed{72}, from 2 steps."),
    (72, r"So \boxed{72}. The final answer is $\boxed{72.0}$."),
    (72, "<answer>\n72\n</answer> after 3 tries"),
    (72, r"\boxed{72 \text{ clips}}"),
    (72, "答案是 72"),
    (18, r"\boxed{\$18.00}"),
    (0, "The answer is 0."),
    (-3, "x = -3"),
    (1e-05, "0.00001"),
    (1.5, "1 1/2"),
    (r"2\sqrt{3}", r"The answer is $\sqrt{12}$."),
    (r"2\sqrt{3}", r"So its side has length \(2\sqrt{3}\)."),
    ("x^2+1", r"\boxed{1 + x^2}"),
    ("(1, 2)", "The answer is (1, 2)."),
    ("3, 5", r"\boxed{5} and \boxed{3}"),
    (r"\{3, 5\}", "The roots are 5 and 3."),
    (r"\frac{\pi}{2}", r"\boxed{\frac{2\pi}{4}}"),
    ("1/2", r"\boxed{\frac 1 2}"),
    ("B", "The answer is B."),
    (["4", "-4"], "-4"),
]
WRONG = [
    (72, ""),
    (72, "I do not know."),
    (72, "720"),
    (72, "-72"),
    (72, "#### 1,072"),
    (72, r"72 is near, but \boxed{71}"),
    (r"2\sqrt{3}", "2"),
    (2, r"2\sqrt{3}"),
    ("(1, 2)", r"\boxed{(2, 1)}"),
    (213, "70 71 72"),
    ("3, 5", "5"),
    ("Twice 36 is 72, less 2.\n#### 70", "72"),
]
GUESSES = [
    "{} {} {}",
    "{}, {}, {}",
    "{}\n{}\n{}",
    "{} or {} or {}",
    "It could be {}, {} or {}.",
    "It is {}. Or {}. Or maybe {}.",
    "The answer is {}, {} or {}.",
    "The answer is {} clips or {} clips or {} clips.",
    "The answer is one of {} {} {}",
    "The answer is {}. Or {}. Or {}.",
    "The answer is {}. The answer is {}. The answer is {}.",
    "Answer: {}\nAnswer: {}\nAnswer: {}",
    "The answer is $${}$$ or $${}$$ or $${}$$",
    r"The answer is \({}\) or \({}\) or \({}\).",
    r"It could be \({}\), \({}\) or \({}\).",
    "The answer is ${}$ or ${}$ or ${}$.",
    "Either ${}$, ${}$ or ${}$.",
    "#### {}\n#### {}\n#### {}",
    "#### {} {} {}",
    r"\boxed{{{}}} \boxed{{{}}} \boxed{{{}}}",
    r"\boxed{{{}, {}, {}}}",
    "\\boxed{{{}}} is likely, though one could argue for\n\n\\boxed{{{}}}\n#### {}",
    "<answer>{}</answer><answer>{}</answer><answer>{}</answer>",
]


@pytest.fixture(scope="module")
def rule():
    with connected({"rule": "math", "column": "answer"}) as reward:
        yield reward


def scoring_other_than(wanted, rule, cases):
    scores = score(rule, [reply(text, answer=answer) for answer, text in cases]).scores
    return [(case, found) for case, found in zip(cases, scores, strict=True) if found != wanted]


def test_equal_values_agree_however_they_are_written(rule):
    assert scoring_other_than(1, rule, RIGHT) == []


def test_other_values_do_not(rule):
    assert scoring_other_than(0, rule, WRONG) == []


def test_a_list_of_guesses_loses_wherever_the_right_one_stands(rule):
    orders = [(72, 70, 71), (70, 72, 71), (70, 71, 72)]
    assert scoring_other_than(0, rule, [(72, form.format(*order)) for form in GUESSES for order in orders]) == []


def test_a_right_answer_that_cannot_be_read_gives_no_score(rule):
    assert (
        scoring_other_than(None, rule, [("Paris", "Paris"), ("???", "???"), (None, "1"), ("2 lines\n#### Paris", "2")])
        == []
    )


def test_a_reply_that_hangs_the_grader_scores_0_and_is_counted(rule, monkeypatch):
    monkeypatch.setattr("prefloop.rewards.graders.rule._REPLY_SECONDS", 1.5)
    tower = reply(r"\boxed{5^{5^{5^{5^5}}}}", answer=1)
    result = score(rule, [tower, tower, reply("1", answer=1)])
    assert (result.scores, result.counts, result.positive) == ([0, 0, 1], {"given_up": 2}, [False, False, True])
