from tests.release.surface import PINNED, shown, surface


def test_the_public_surface_only_grows_and_on_purpose():
    pinned, found = set(PINNED.read_text().splitlines()), surface()
    assert sorted(pinned - found) == [], "users' programs rely on these: put them back"
    assert sorted(shown(found) - pinned) == [], (
        "if these are to be kept for good, run `make surface`"
    )
