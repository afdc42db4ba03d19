"""Every saved model opens, a damaged one never does, and a save spares the part files in use."""

import json
import shutil

import numpy as np
import pytest

import sparkps as ps
from sparkps.io import saves
from sparkps.io.directory import Directory
from sparkps.learn import formats, manifests
from tests.support.saved_models import (
    FACTORS,
    LINEAR,
    ROWS,
    SAVED,
    TREES,
    assert_scores,
    content_of,
    files_in,
    folder_of,
    save,
    states_during,
)


def damaged_forms(content, positions):
    """Yield a file with a byte changed at each of some positions, cut short, and emptied."""
    for position in positions:
        yield content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]
    yield from (content[:-1], b"")


@pytest.mark.parametrize("source", [LINEAR, FACTORS], ids=["whole", "partitioned"])
def test_a_change_to_any_file_is_refused(source, tmp_path):
    save(source, tmp_path)
    for name, content in files_in(tmp_path).items():
        positions = [*range(0, len(content), 1 + len(content) // 40), content.find(b'"version": 3') + 11]
        for damaged in damaged_forms(content, positions):
            (tmp_path / name).write_bytes(damaged)
            with pytest.raises(ps.DataError, match="damaged"):
                content_of(tmp_path)
        (tmp_path / name).unlink()
        with pytest.raises(ps.DataError, match="is missing"):
            content_of(tmp_path)
        (tmp_path / name).write_bytes(content)
    assert content_of(tmp_path) == content_of(source)


def test_damage_does_not_bring_back_the_older_model(tmp_path, monkeypatch):
    path = shutil.copytree(LINEAR, tmp_path / "model")
    states = states_during(lambda: save(TREES, path), path, monkeypatch)
    both = next(state for state in states if "save-" in saves.manifest_in_force(list(state)))
    assert files_in(LINEAR).items() <= both.items()
    journal = saves.manifest_in_force(list(both))
    for damaged in damaged_forms(both[journal], [3, 20, 200]):
        with pytest.raises(ps.DataError, match="damaged"):
            ps.load(folder_of(both | {journal: damaged}, tmp_path / "killed"))


@pytest.mark.parametrize("addition", [{"kind": "topics"}, {"requires": ["link"]}])
def test_what_a_later_release_adds_is_refused_by_name(addition, tmp_path):
    save(LINEAR, tmp_path)
    manifest = json.loads((tmp_path / "model.json").read_text())
    content, _ = manifests.encode({"model": manifest["models"]["model"] | addition}, manifest["metadata"])
    (tmp_path / "model.json").write_bytes(content)
    with pytest.raises(ps.ArgumentError, match=r"\['(topics|link)'\].*upgrade"):
        ps.load(tmp_path)


def fitted_in(folder):
    """Return a partitioned model as a fit leaves it, with only its part files in `folder`."""
    shutil.copytree(FACTORS / "data", folder / "data")
    predictor = ps.load(FACTORS)
    predictor.parts.folder = Directory(folder)
    return predictor


@pytest.mark.parametrize(
    "target", ["", "link", "kept", "kept/model-0123456789abcdef", "kept/model-0123456789abcdef/data"]
)
def test_a_model_saved_over_its_own_parts_still_scores(target, tmp_path):
    fitted = fitted_in(tmp_path / "kept/model-0123456789abcdef")
    (tmp_path / "link").symlink_to(tmp_path / "kept")
    for _ in range(2):
        formats.write(Directory(tmp_path / target), formats.Saved({"model": fitted}, None), overwrite=True)
        assert_scores(fitted)
        assert_scores(ps.load(tmp_path / target))


def test_a_save_over_a_checkpoint_folder_spares_other_fits_and_needs_none_of_them(tmp_path):
    fitted, other = (fitted_in(tmp_path / f"model-{digit * 16}") for digit in "01")
    formats.write(Directory(tmp_path), formats.Saved({"model": fitted}, None), overwrite=True)
    shutil.rmtree(fitted.parts.folder.path)
    assert_scores(other)
    assert_scores(ps.load(tmp_path))


def test_saving_the_same_parts_again_keeps_loaded_copies_scoring_and_mends_damage(tmp_path):
    path = shutil.copytree(FACTORS, tmp_path / "model")
    loaded = [save(path, path), ps.load(path)]
    save(FACTORS, path)
    for predictor in (*loaded, ps.load(path)):
        assert_scores(predictor)
    (path / "data/part-00001-00000.arrow").write_bytes(b"damaged")
    save(FACTORS, path)
    assert_scores(ps.load(path))


@pytest.mark.parametrize(("kind", "name", "method"), [("factors", "USER", "margins"), ("words", "Text", "embed")])
def test_a_jobs_list_of_lowercase_columns_becomes_part_of_an_older_model(kind, name, method, tmp_path):
    folder = shutil.copytree(SAVED / "format-2" / kind, tmp_path / "old")
    shouted = ROWS.assign(user=ROWS.user.str.upper(), text=[list(map(str.upper, words)) for words in ROWS.text])
    expected = getattr(ps.load(folder), method)(ROWS)
    assert (getattr(ps.load(folder), method)(shouted) != expected).any()
    (folder / "job").mkdir()
    (folder / "job/reading.json").write_text(json.dumps({"version": 1, "lowercase": [name, "label"]}))
    save(folder, tmp_path / "new")
    for path in (folder, tmp_path / "new"):
        np.testing.assert_array_equal(getattr(ps.load(path), method)(shouted), expected)
    (folder / "job/reading.json").write_text("{}")
    with pytest.raises(ps.DataError, match="damaged"):
        ps.load(folder)


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        ("linear", "predict_proba"),
        ("trees", "predict_proba"),
        ("factors", "predict"),
        ("centred", "predict"),
        ("words", "embed"),
    ],
)
def test_models_of_format_3_still_open(kind, method):
    """These folders are never written again: each later release must score them as the one that saved them did."""
    recorded = json.loads((SAVED / "format-3/rows.json").read_text())
    scores = getattr(ps.load(SAVED / "format-3" / kind), method)(recorded["rows"])
    np.testing.assert_allclose(scores, recorded["scores"][kind], atol=1e-9)


@pytest.mark.parametrize("kind", ["claims", "calibrated", "glm", "huber"])
def test_models_with_additions_to_format_3_still_open(kind):
    """Between them, they have an offset, a link, groupings, a missing value, a calibration, a family and a scale."""
    recorded = json.loads((SAVED / "format-3/additions.json").read_text())
    predictor = ps.load(SAVED / "format-3" / kind)
    for method, expected in recorded["scores"][kind].items():
        np.testing.assert_allclose(getattr(predictor, method)(recorded["rows"]), expected, atol=1e-9)


def test_the_manual_names_every_field_that_a_save_writes():
    manual = (SAVED.parents[1] / "docs/formats.md").read_text()
    for saved in (SAVED / "format-3").glob("*/model.json"):
        description, _ = formats._describe(ps.load(saved.parent).to_data(), "")
        fields = [*description, *description["scorer"], *description.get("features", ())]
        assert not [field for field in fields if f"`{field}`" not in manual]
