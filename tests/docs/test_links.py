import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

ROOT = Path(__file__).parents[2]
# Named outright, since a checkout also holds environments and homes that are full of other people's Markdown.
FOLDERS = ("api", "benchmarks", "docs", "examples", "reward_server", "scripts", "services", "tests", "worker")
PAGES = sorted([*ROOT.glob("*.md"), *(page for folder in FOLDERS for page in (ROOT / folder).rglob("*.md"))])


def prose(page):
    return re.sub(r"^```.*?^```|<!--.*?-->", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """The ids that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ +(.+)", prose(page), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w -]", "", heading.strip().lower()).replace(" ", "-") for heading in headings)
    return {f"{slug}-{repeat}" if repeat else slug for slug, count in counts.items() for repeat in range(count)}


def broken_links(page):
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`\n]*`", "", prose(page))):
        address = urlsplit(link)
        if address.scheme:
            continue
        target = page.parent / unquote(address.path) if address.path else page
        if not target.exists() or (
            address.fragment and target.suffix == ".md" and address.fragment not in anchors(target)
        ):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_and_anchors_resolve(page):
    assert broken_links(page) == []


def test_the_readme_links_to_every_page_of_the_manual():
    linked = set(re.findall(r"\]\((docs/[\w/-]+\.md)", prose(ROOT / "README.md")))
    assert linked == {page.relative_to(ROOT).as_posix() for page in (ROOT / "docs").rglob("*.md")}


def test_a_missing_file_or_heading_is_found_and_code_is_passed_over(tmp_path):
    (tmp_path / "other.md").write_text("## Back up, `now`\n\n```sh\n# a comment\n```\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Top\n[a](#top) [`b`](other.md#back-up-now) [c](https://example.com/gone) `[d](code.md)`\n"
        "[e](gone.md) [f](#gone) [g](other.md#a-comment)\n"
    )
    assert broken_links(page) == ["gone.md", "#gone", "other.md#a-comment"]
