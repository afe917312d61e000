"""The parts of the dashboard, as Playwright finds them."""

DASH = "\u2013"


def row(page, name):
    return page.locator("tbody tr", has=page.get_by_role("link", name=name, exact=True))


def cell(page, name, column):
    return row(page, name).locator(f"[data-column={column}]")


def names(page):
    return page.locator("tbody a.name")


def card(page, title):
    return page.locator("section.card", has=page.get_by_role("heading", name=title, exact=True))


def chart(page, title):
    return page.locator("figure", has=page.get_by_role("heading", name=title, exact=True))
