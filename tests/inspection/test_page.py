"""The page of `oarlock inspect --html`, in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from oarlock.cli import main
from tests.inspection.models import chain

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ^NOTFOUND",
]
MARKUP = ["</script><script>window.marked=1</script>", "<img/src='x'/onerror='window.marked=1'>", '<!--"&amp;${a}\\名']

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")


@pytest.fixture
def open_page(tmp_path):
    """The page must raise no error, and ask for nothing but itself."""
    errors, requests = [], []

    def open_page(program, name="model.pdmodel"):
        (tmp_path / name).write_bytes(program)
        with pytest.raises(SystemExit, match="0"):
            main(["inspect", str(tmp_path / name), "--html", str(tmp_path / "page.html")])
        page = browser.new_page(viewport={"width": 1400, "height": 860})
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "page.html").as_uri())
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)
        yield open_page
        browser.close()
    assert (errors, requests) == ([], [(tmp_path / "page.html").as_uri()])


def residual_blocks(count):
    """Four ops each. All of them read x too, as a transformer's layers read its mask."""
    steps, last = [], "x"
    for n in range(count):
        result = f"sum{n}" if n < count - 1 else "y"
        steps += [("matmul_v2", f"product{n}", last, "x"), ("tanh", f"tanh{n}", f"product{n}")]
        steps += [("softmax", f"softmax{n}", f"tanh{n}"), ("elementwise_add", result, f"softmax{n}", last)]
        last = result
    return chain(*steps, shape=(8, 8))


def is_in_view(page, element):
    box, view = element.bounding_box(), page.locator("#canvas").bounding_box()
    axes = ("x", "width"), ("y", "height")
    return all(view[at] <= box[at] <= view[at] + view[size] - box[size] for at, size in axes)


def test_a_thousand_ops_can_be_explored(open_page):
    page = open_page(residual_blocks(250))
    boxes, chosen, panel = page.locator(".box"), page.locator(".box.chosen"), page.locator("#panel")
    assert (boxes.count(), page.locator(".arrow").count()) == (1002, 1500)
    assert is_in_view(page, boxes.first) and not is_in_view(page, boxes.last)

    boxes.nth(1).click()
    assert "product0" in panel.inner_text()
    before = chosen.bounding_box()
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    page.locator("#zoom-in").click()
    zoomed = chosen.bounding_box()
    assert zoomed["width"] > 1.5 * before["width"]
    page.mouse.move(30, 400)
    page.mouse.down()
    page.mouse.move(30, 300)
    page.mouse.up()
    assert chosen.bounding_box()["y"] == pytest.approx(zoomed["y"] - 100, abs=1)

    page.locator("#zoom-fit").click()
    assert is_in_view(page, boxes.first) and is_in_view(page, boxes.last)
    page.locator("#search").fill("writes 'tanh200'")
    page.keyboard.press("Enter")
    assert is_in_view(page, chosen) and panel.locator("h2").inner_text() == "tanh"

    page.locator("#tab-plan").click()  # The choice follows the op into its instruction.
    assert is_in_view(page, chosen) and panel.locator("h2").inner_text() == "MatMul+tanh"
    assert 250 < boxes.count() < 1000 and page.locator("#arena .buffer").count() >= 250
    page.locator("#arena").click(position={"x": 0.5, "y": 50})
    assert "product0" in chosen.evaluate("box => current.boxes[box.dataset.index].words")
    assert "at instruction 0" in page.locator("#arena-note").inner_text()


@pytest.mark.parametrize("last_op", ["tanh", MARKUP[1]])
def test_markup_in_names_stays_text(open_page, last_op):
    a, b, c = MARKUP
    program = chain(("softmax", a, "x"), ("softmax", b, a), ("softmax", c, b), (last_op, "y", c))
    page, seen = open_page(program, "<b>&.pdmodel"), ""
    assert page.locator("h1").inner_text() == "<b>&.pdmodel"
    assert page.locator("#tab-plan").is_enabled() == (last_op == "tanh")
    for key in "12":
        page.keyboard.press(key)
        for box in page.locator(".box").all():
            box.click()
            seen += page.locator("#panel").inner_text()
            assert page.locator("img, b").count() == 0
    assert all(name in seen for name in (*MARKUP, last_op))
    assert page.locator("script").count() == 2 and page.evaluate("window.marked") is None
