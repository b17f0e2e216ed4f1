"""The scripts that change and restore files, run by a real shell in a folder of their own."""

import subprocess
from types import SimpleNamespace

import pytest
from pyinfra.api import Config, Inventory, State

from gpuready.operations import files
from gpuready.operations.boot import grub
from gpuready.runner import reading
from gpuready.runner.endings import ScriptFailed, Stop

READER = files.Reader("example.service")


@pytest.fixture
def session(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "PENDING_FOLDER", str(tmp_path / "pending"))

    def run(script, purpose, **_):
        done = subprocess.run(["sh", "-eu"], input=script, capture_output=True, text=True)
        if done.returncode:
            raise ScriptFailed(purpose, done.stdout + done.stderr)
        return done.stdout

    return SimpleNamespace(run=run, backup_folder=f"{tmp_path}/backups/run1")


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "it's $(a) dir" / "site config"
    path.parent.mkdir()
    path.write_text("old")
    path.chmod(0o640)
    return path


def test_files_are_read_exactly_and_each_fault_is_its_own(file, tmp_path, monkeypatch):
    def shell(_, **options):
        done = subprocess.run(["sh"], input=options["_stdin"], capture_output=True, text=True)
        return True, SimpleNamespace(output=done.stdout)

    state = State(Inventory((["gpu01"], {})), Config())
    host = state.inventory.get_host("gpu01")
    host.run_shell_command = shell
    monkeypatch.setattr(reading, "MAX_FILE_BYTES", 12)
    contents = {"empty": b"", "odd": b"\xff\0 44\r\n\n", "large": b"x" * 13}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    paths = [file, *(tmp_path / name for name in ("absent", *contents)), tmp_path]
    *texts, large, folder = reading.read_files(host, list(map(str, paths))).values()
    assert texts == ["old", None, "", "\udcff\0 44\r\n\n"]
    assert (type(large), type(folder)) == (Stop, Stop)
    assert "larger than the limit" in str(large) and "not a regular file" in str(folder)


def test_a_file_keeps_its_mode_and_its_link_and_is_backed_up(session, file, tmp_path):
    link = tmp_path / "link"
    link.symlink_to(file)
    files.write(session, str(link), "old", "'\"$(new)\udcff\n")
    assert link.is_symlink()
    assert file.read_bytes() == b"'\"$(new)\xff\n"
    assert file.stat().st_mode & 0o777 == 0o640
    assert (tmp_path / f"backups/run1/files{link}").read_text() == "old"
    assert (tmp_path / "backups").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    "before, validate, says",
    [("old", 'cat "$staged"; false', "new"), ("what we read earlier", "", "something else")],
)
def test_a_rejected_or_outdated_change_leaves_no_trace(session, file, before, validate, says):
    with pytest.raises(Stop, match=says):
        files.write(session, str(file), before, "new", validate=validate, reader=READER)
    assert file.read_text() == "old"
    assert list(file.parent.iterdir()) == [file]
    assert files.restore(session, READER.unit) == []


def test_changes_from_several_runs_are_restored(session, file):
    created = file.with_name("created")
    files.write(session, str(file), "old", "second", reader=READER)
    session.backup_folder = session.backup_folder.replace("run1", "run2")
    files.write(session, str(file), "second", None, reader=READER)
    files.write(session, str(created), None, "new", reader=READER)
    assert files.restore(session, READER.unit) == [str(created), str(file)]
    assert file.read_text() == "old"
    assert not created.exists()


def test_a_later_edit_by_hand_is_not_restored_over(session, file):
    files.write(session, str(file), "old", "new", reader=READER)
    file.write_text("the operator's")
    assert files.restore(session, READER.unit) == []
    assert file.read_text() == "the operator's"


@pytest.mark.parametrize(
    "site, expected",
    [
        ("", "a.b_c=1 console=tty1"),
        ("GRUB_CMDLINE_LINUX='a.b-c=0 a.b_c a.b_c=2 aXb_c=3'", "aXb_c=3 a.b_c=1 console=tty1"),
        (
            """GRUB_CMDLINE_LINUX_DEFAULT='x="y z" a.b_c="0 0" console=ttyS0 * a.b_cd'""",
            'a.b_c=1 console=tty1 x="y z" console=ttyS0 * a.b_cd',
        ),
    ],
)
def test_the_grub_drop_in_replaces_contrary_arguments_and_keeps_the_rest(site, expected):
    drop_in = grub.drop_in_text(["a.b_c=1", "console=tty1"])
    script = f'{site}\n{drop_in}\nprintf %s "$GRUB_CMDLINE_LINUX $GRUB_CMDLINE_LINUX_DEFAULT"'
    done = subprocess.run(["sh", "-eu"], input=script, capture_output=True, text=True, check=True)
    assert done.stdout.strip() == expected
