"""The names under which each part is found, likeliest first. Case, spaces and punctuation do not matter."""

import re
import unicodedata
from functools import lru_cache


@lru_cache(maxsize=4096)
def normalize(name: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name[:200]).casefold())


def _names(words: str) -> tuple[str, ...]:
    return tuple(map(normalize, words.split()))


REPLY_NOUNS = _names(
    "completion response reply answer output generation text summary message messages conversation "
    "candidate option choice human_ref"
)


def _qualified(adjectives: str) -> tuple[str, ...]:
    """`chosen`, `chosen_response`, `response_chosen` and so on."""
    return tuple(
        name
        for adjective in _names(adjectives)
        for name in (
            adjective,
            *(adjective + noun for noun in REPLY_NOUNS),
            *(noun + adjective for noun in REPLY_NOUNS),
        )
    )


CONVERSATIONS = _names("messages conversations conversation dialogue dialog chat turns context_messages transcript")

PART_NAMES: dict[str, tuple[str, ...]] = {
    "prompt": (
        *CONVERSATIONS[:3],
        *_names("prompt instruction question query input prompt_text user_prompt user_message user_input user_query"),
        *CONVERSATIONS[3:],
        *_names("prompts questions inputs input_text problem request user human context post history chosen_prompt"),
    ),
    "system": _names("system system_prompt system_message"),
    "input": _names("input context"),
    "history": _names("history chat_history conversation_history"),
    "chosen": (
        *_qualified("chosen selected preferred accepted winning better best good positive pos win winner"),
        *_names("response_j"),
    ),
    "rejected": (
        *_qualified("rejected non_preferred not_preferred dispreferred unpreferred reject losing worse worst"),
        *_qualified("bad negative neg lose loser"),
        *_names("response_k"),
    ),
    "margin": _names("margin"),
    "completion": (
        # Beside a model's own reply, `answer` is the reference, which the label does not judge.
        *_names("completion model_response assistant_response ai_response bot_response model_output model_answer"),
        *_names("response reply generation output answer assistant"),
        *_names("response_text completion_text output_text assistant_message assistant_reply bot completions text"),
    ),
    "label": _names(
        "label kto_tag thumbs thumb thumbs_up thumbs_up_down thumbs_up_or_down desirable is_desirable rating feedback "
        "user_feedback user_rating vote liked like good is_good helpful is_helpful approved accepted correct "
        "is_correct verdict reaction sentiment preference labels score reward"
    ),
    "winner": _names(
        "winner preference preferred label choice chosen selected better best winner_model better_response_id "
        "preferred_response better_response best_response winning_response chosen_response preferred_output "
        "preferred_answer human_preference vote verdict labels chosen_index best_index winner_index"
    ),
    "replies": _names(
        "replies responses completions outputs answers candidates generations summaries ranked_replies "
        "ranked_responses ranked_completions ranked_outputs ranked_answers ranked output response answer completion"
    ),
    "scores": _names("scores ratings rewards all_rm_scores labels score rating reward overall_score pm_score"),
    "ranks": _names("ranks rank ranking rankings"),
    "language": _names("lang language"),
}

TEMPLATE_NAMES = {"tools": _names("tools functions"), "chat_template_kwargs": _names("chat_template_kwargs")}
PASSAGES = _names("passage document article")
WHOLE_TEXTS = (_names("chosen_prompt prompt_chosen"), _names("rejected_prompt prompt_rejected"))
SIDES = (("a", "b"), ("0", "1"), ("1", "2"), ("left", "right"), ("first", "second"), ("one", "two"))
"""How the names of two rival columns end, or begin."""


def sided(nouns: tuple[str, ...], side: str) -> tuple[str, ...]:
    """`response_a`, `a_response`, `model_a_response` and so on."""
    forms = ("{noun}{side}", "{side}{noun}", "model{side}{noun}", "{noun}model{side}")
    return tuple(form.format(noun=noun, side=side) for noun in nouns for form in forms)


KNOWN_NAMES = frozenset(
    (
        *(name for names in (*PART_NAMES.values(), *WHOLE_TEXTS) for name in names),
        *(name for sides in SIDES for side in sides for name in sided(REPLY_NOUNS, side)),
        *_names("message_id parent_id role"),
    )
)
