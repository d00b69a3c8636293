import stat
from pathlib import Path

import pytest

from node.config import load_config, remember
from node.folder import Folder
from protocol.adverts import Contact
from protocol.errors import Refused

ID = "ab" * 32


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "node")


def test_the_folder_is_private(folder):
    assert stat.S_IMODE(folder.path.stat().st_mode) == 0o700


def test_a_file_cannot_be_the_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Refused, match="--dir"):
        Folder(tmp_path / "file")


def test_options_override_a_file_saved_on_windows(folder):
    text = 'name = "Zoë"\r\nslots = 3\r\nmemory = "8G"\r\nread_only = ["/opt/site"]\r\n'
    folder.config.write_bytes(text.encode("utf-8-sig"))
    config = load_config(folder, slots=0, name=None)
    assert (config.name, config.slots, config.memory) == ("Zoë", 0, 8 * 2**30)
    assert config.read_only == (Path("/opt/site"),)


def test_fallbacks_keep_their_order(folder):
    folder.config.write_text(f'fallbacks = ["{"CD" * 32}@[::1]:7470 ", "{ID}@physics:1"]')
    assert load_config(folder).fallbacks == (
        Contact("cd" * 32, ("[::1]:7470",)),
        Contact(ID, ("physics:1",)),
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"slot = 2", "'slot'.*try slots"),
        (b"slots = -1", "'slots'.*>= 0"),
        (b'slots = "two"', "'slots'.*`int`"),
        (b"memory = 512", "'memory'.*512M"),
        (b'listen = "7411"', "'listen'.*HOST:PORT"),
        (b'sandbox = "docker"', "'sandbox'.*docker"),
        (b'name = "a\\u001b[2J"', "'name'.*printable"),
        (b'read_only = ["opt"]', "'read_only'.*absolute"),
        (b'fallbacks = "physics"', "'fallbacks'.*`array`"),
        (b'fallbacks = ["3fa91c07@physics:1"]', "'fallbacks'.*ID@HOST:PORT"),
        (f'fallbacks = ["{ID}@physics"]'.encode(), "'fallbacks'.*'physics' is not HOST:PORT"),
        (f'fallbacks = ["{ID}@physics:0"]'.encode(), "'fallbacks'.*port 0"),
        (f'fallbacks = ["{ID}@a:1", "{ID}@b:1"]'.encode(), "'fallbacks'.*twice"),
        (b"version = 2\nnovelty = 1", "Upgrade"),
        (b"\nname = physics", "line 2"),
        ("slots = 2".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(folder, text, cause):
    folder.config.write_bytes(text)
    with pytest.raises(Refused, match=cause):
        load_config(folder)


def test_a_wrong_option_is_refused_by_name(folder):
    with pytest.raises(Refused, match="--listen"):
        load_config(folder, listen="nowhere")


def test_remembering_keeps_what_the_owner_wrote(folder):
    folder.config.write_text('# Room 214\nslots = 2  # leave some\nmemory = "1G"')
    remember(folder, slots=6, name='a "b"', listen=None)
    text = folder.config.read_text()
    assert text.startswith('# Room 214\nslots = 6  # leave some\nmemory = "1G"\n')
    assert "version = 1" in text
    assert (load_config(folder).name, load_config(folder).listen) == ('a "b"', None)
