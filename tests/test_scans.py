"""Reading and writing scan files."""

import struct

import laspy
import numpy as np
import plyfile
import pytest

from x3d_plugin.io.scans import read_scan, write_labels

RNG = np.random.default_rng(0)
COORD, COLOR = RNG.uniform(-9, 9, (50, 3)).round(3), RNG.integers(0, 256, (50, 3))
HEADER = ["x", "y", "z", "red", "green", "blue"]


def text(separator=" ", header=None, decimal=".", colour=COLOR, end="\n", quote=""):
    rows = [[str(value).replace(".", decimal) for value in (*p, *c)] for p, c in zip(COORD, colour)]
    rows = [header, *rows] if header else rows
    return "".join(separator.join(f"{quote}{cell}{quote}" for cell in row) + end for row in rows)


TEXTS = {
    "plain.xyz": text(),
    "tabs.TXT": text("\t"),
    "aligned.txt": text("   ", end="  \n"),
    "spaced.csv": text(" , ", HEADER),
    "decimal_commas.csv": text(";", HEADER, ","),
    "decimal_commas.txt": text(" ", decimal=","),
    "quoted_commas.csv": text(",", HEADER, ",", quote='"'),
    "excel.csv": "\ufeff" + text(",", [name.upper() for name in HEADER], end=",\r\n") + ",,,,,,\r\n",
    "blank_lines.txt": "\n\n" + text(end="\n \n"),
    "titled.csv": "Scan 3 of 12, taken 2024 at site 7\n\n" + text(",", HEADER),
    "titled.txt": "Survey 1 2 3\n" + text(),
    "counted.pts": "50\n" + text(),
    "cloudcompare.txt": "//X Y Z R G B\n50\n" + text(),
    "units.csv": text(";", ["X (m)", "Y (m)", "Z [m]", "R", "G", "B"]),
    "unit_colour.txt": text(colour=(COLOR / 255).round(6)),
    "wide_colour.txt": text(colour=COLOR * 257),
    "shifted_colour.txt": text(colour=COLOR * 256),
    "named_points.csv": "id,x,y,z,r,g,b\n"
    + "".join(f"p {i},{row}\n" for i, row in enumerate(text(",").split())),
    "normals.txt": text(colour=np.hstack([COLOR, np.tile([0, 0.6, 0.8], (50, 1))])),
    "intensity.pts": text(colour=np.hstack([COLOR[:, :1], COLOR])),
}


@pytest.mark.parametrize("name", TEXTS)
def test_text_as_people_save_it(tmp_path, name):
    (tmp_path / name).write_text(TEXTS[name], encoding="utf-8", newline="")
    scan = read_scan(tmp_path / name)
    assert np.array_equal(scan.coord, COORD) and np.array_equal(scan.attribute("color"), COLOR)


def pcd(data, points=50):
    header = f"VERSION 0.7\nFIELDS x y z rgb\nSIZE 8 8 8 4\nTYPE F F F F\nCOUNT 1 1 1 1\nWIDTH {points}\n"
    return f"{header}HEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS {points}\nDATA binary\n".encode() + data


@pytest.fixture
def files(tmp_path):
    """The same points in each binary format, written by that format's own library or by hand."""
    records = np.rec.fromarrays(
        [*COORD.T, *COLOR.T.astype("u1"), np.arange(50, dtype="f4")], names=[*HEADER, "age"]
    )
    faces = np.array([([0, 1, 2],)], [("vertex_indices", "i4", 3)])
    elements = [plyfile.PlyElement.describe(*pair) for pair in ((records, "vertex"), (faces, "face"))]
    plyfile.PlyData(elements, byte_order=">").write(tmp_path / "a.ply")
    plyfile.PlyData(elements, text=True).write(tmp_path / "text.PLY")
    las = laspy.create(point_format=3, file_version="1.2")
    las.header.scales = [0.001] * 3
    (las.x, las.y, las.z), las.classification, las.gps_time = (
        COORD.T,
        np.arange(50) % 7,
        np.arange(50) + 0.5,
    )
    las.red, las.green, las.blue = COLOR.T * 257
    las.write(tmp_path / "a.las"), las.write(tmp_path / "a.laz")
    words = COLOR @ [1 << 16, 1 << 8, 1]
    (tmp_path / "a.pcd").write_bytes(pcd(b"".join(struct.pack("<dddI", *p, w) for p, w in zip(COORD, words))))
    np.save(tmp_path / "a.npy", np.hstack([COORD, COLOR]))
    np.hstack([COORD, COLOR[:, :1] / 255]).astype("<f4").tofile(tmp_path / "a.bin")
    return tmp_path


BINARY = ["a.ply", "text.PLY", "a.las", "a.laz", "a.pcd", "a.npy"]


@pytest.mark.parametrize("name", BINARY)
@pytest.mark.parametrize("suffix", [".ply", ".las", ".LAZ"])
def test_labels_are_added_and_all_else_is_kept(files, name, suffix):
    scan, labels = read_scan(files / name), np.arange(50, dtype=np.int32) - 1
    np.testing.assert_allclose(scan.coord, COORD, atol=1e-9)
    write_labels(files / f"out{suffix}", scan, labels)
    back = read_scan(files / f"out{suffix}")
    np.testing.assert_allclose(back.coord, scan.coord, rtol=0, atol=1e-8)
    assert np.array_equal(back.attribute("color"), COLOR)
    assert np.array_equal(back.fields["x3d_label"](), labels) and "x3d_label" not in scan.fields
    for field in scan.fields.keys() - set(HEADER):
        assert np.array_equal(back.fields[field](), scan.fields[field]())
    if name.lower().endswith(suffix) and suffix == ".ply":
        assert back.native["face"][0][0].tolist() == [0, 1, 2]
    if suffix != ".ply":
        assert back.native.header.are_points_compressed == (suffix == ".LAZ")


def test_kitti_and_bare_labels(files):
    scan = read_scan(files / "a.bin")
    np.testing.assert_allclose(scan.attribute("strength")[:, 0], COLOR[:, 0] / 255, atol=1e-6)
    write_labels(files / "labels.NPY", scan, np.arange(50))
    assert np.load(files / "labels.NPY").tolist() == list(range(50))


def test_georeferenced_coordinates_survive(tmp_path):
    np.save(tmp_path / "a.npy", COORD + [5e5, 4e6, 300])
    scan = read_scan(tmp_path / "a.npy")
    for suffix, tolerance in ((".ply", 0), (".las", 1e-8)):
        write_labels(tmp_path / f"b{suffix}", scan, np.zeros(50, np.int32))
        np.testing.assert_allclose(
            read_scan(tmp_path / f"b{suffix}").coord, scan.coord, rtol=0, atol=tolerance
        )


@pytest.mark.parametrize("name", [*BINARY, "a.bin"])
@pytest.mark.parametrize("share", [0, 0.1, 0.77])
def test_truncated_files_are_refused(files, name, share):
    contents = (files / name).read_bytes()
    (files / name).write_bytes(contents[: int(share * len(contents)) | bool(share)])
    with pytest.raises(ValueError, match=name) as refusal:
        read_scan(files / name)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("claim", [51, 90_000_000, 4_000_000_000])
@pytest.mark.parametrize("name", ["a.ply", "text.PLY", "a.las", "a.laz", "a.pcd", "a.pts"])
def test_a_header_that_claims_too_much_is_refused(files, name, claim):
    contents = f"{claim}\n{text()}".encode() if name == "a.pts" else (files / name).read_bytes()
    if ".la" in name:
        contents = contents[:107] + struct.pack("<I", claim) + contents[111:]
    for word in (b"vertex", b"POINTS", b"WIDTH"):
        contents = contents.replace(word + b" 50", b"%s %d" % (word, claim))
    (files / name).write_bytes(contents)
    with pytest.raises(ValueError, match="claims|truncated"):
        read_scan(files / name)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (text(",", decimal=","), "commas could be separators or decimal marks"),
        (text(",", HEADER, ","), "commas could be separators or decimal marks"),
        (text()[:-9], "line 50 is"),
        (text() + "1 2 3 4 5 6 7\n", "line 51 is"),
        (text(",", ["east", "north", "up", "r", "g", "b"]), "name the coordinates x, y and z"),
        ("n/a" + text(",")[5:], "line 1 is|do not begin"),
        (text(",", HEADER).replace("2.465", ""), "line 2 is"),
        (text(",", HEADER).replace("2.465", "#N/A"), "line 2 is"),
        ("no points here\n", "three numbers"),
        ("nan nan nan\n", "no point with finite"),
    ],
)
def test_unclear_text_gets_its_cause(tmp_path, contents, message):
    (tmp_path / "a.csv").write_text(contents)
    with pytest.raises(ValueError, match=message):
        read_scan(tmp_path / "a.csv")


def test_columns_that_could_be_colour_two_ways_are_not_guessed(tmp_path):
    (tmp_path / "a.txt").write_text(TEXTS["intensity.pts"])
    assert read_scan(tmp_path / "a.txt").attribute("color") is None


def test_the_input_is_never_overwritten(files):
    (files / "link.ply").symlink_to(files / "a.ply")
    with pytest.raises(FileExistsError):
        write_labels(files / "link.ply", read_scan(files / "a.ply"), np.zeros(50, np.int32))


def test_labels_that_do_not_fit_a_las_field_leave_nothing_behind(files):
    before = set(files.iterdir())
    with pytest.raises(ValueError, match="do not fit"):
        write_labels(files / "b.las", read_scan(files / "a.las"), np.arange(50), "classification")
    assert set(files.iterdir()) == before
