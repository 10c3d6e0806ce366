# ruff: noqa: RUF001 (the labels are in other scripts)
import pytest

import fclkit
from fclkit import FclkitError

WESTERN = "café fünf größe Müller niño Ärger été crème São rød fête cœur CAFÉ 18–25 20°C µm"
OTHERS = {
    "cp1251": "кошка Собака да я 1а тип_A",
    "shift-jis": "猫 犬 ねこ イヌ 薔薇 檸檬 鰤 A型 ｱｲ ｱ",
    "mac-roman": "café fünf größe Müller niño Ángel Île CAFÉ rød crème l’eau ¿qué Œuf",
    "cp1250": "koń kočka kuća ręka moře Řím żółw casă kůň erdő słaby",
    "cp1254": "kırmızı dağ kuş",
    "gbk": "小狗 狗",
    "koi8-r": "кошка ДА",
}


@pytest.fixture
def written(tmp_path):
    def write(value, encoding, header="x,kind,label"):
        rows = "".join(f"{i / 8},{value},{value}\n" for i in range(4))
        (tmp_path / "t.csv").write_bytes(f"{header}\n{rows}".encode(encoding))
        return tmp_path / "t.csv"

    return write


@pytest.mark.parametrize("label", WESTERN.split())
def test_western_labels_need_no_encoding(written, label):
    data = fclkit.load(written(label, "cp1252"), categories="kind")
    assert (data.classes.tolist(), data.columns) == ([label], ("x", f"kind={label}"))


@pytest.mark.parametrize("encoding", OTHERS)
def test_other_code_pages_are_refused_until_they_are_named(written, encoding):
    for label in OTHERS[encoding].split():
        path = written(label, encoding)
        for options in ({"ignore": "kind"}, {"label": "x", "categories": "kind,label"}):
            with pytest.raises(FclkitError, match="--encoding"):
                fclkit.load(path, **options)
        assert fclkit.load(path, ignore="kind", encoding=encoding).classes.tolist() == [label]


def test_a_title_and_a_header_may_hold_anything(written):
    path = written("1", "cp1252", "“Þing” ©\nµg/m³,Ø,label")
    assert fclkit.load(path).columns == ("µg/m³", "Ø")


def test_an_unknown_encoding_is_refused(written):
    with pytest.raises(FclkitError, match="klingon"):
        fclkit.load(written("1", "ascii"), encoding="klingon")
