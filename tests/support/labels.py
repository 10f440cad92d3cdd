"""Labelled rows for KTO."""


def label_rows(count=24, per_prompt=2):
    """Every other row is desirable, and says "good"."""
    return [
        {
            "prompt": f"Question {index // per_prompt}, about the film: ",
            "completion": "so " * (index % 3) + f"{'bad' if index % 2 else 'good'} {index}",
            "label": index % 2 == 0,
        }
        for index in range(count)
    ]
