"""Questions about a page in the browser."""


def is_on_screen(locator):
    """Whether all of it is in the window, and no pane has scrolled it away."""
    return locator.evaluate(
        """element => new Promise(resolve => new IntersectionObserver(
            ([entry]) => resolve(entry.intersectionRatio > 0.99)).observe(element))"""
    )


def selected(page):
    return page.inner_text("#detail h3")


def overflows_sideways(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")
