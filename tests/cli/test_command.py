import contextlib
import json
import os
import pty
import re
import subprocess

import numpy as np
import pytest

import beam_tfrec
import beam_tfrec.transforms
from beam_tfrec import UsageError, events
from beam_tfrec.cli.arguments import COMMANDS, parse
from beam_tfrec.cli.help import completion, help_text
from beam_tfrec.cli.main import main
from beam_tfrec.cli.phrases import NOTES
from beam_tfrec.cli.progress import Progress
from beam_tfrec.model.text import counted
from beam_tfrec.options import DEFINITIONS, Options, flag
from beam_tfrec.runners.failures import WorkerFailure, as_our_error
from tests.support.data import COMMAND, IN_PROCESS, command, flip, noise, put, python, shards


@pytest.fixture
def call(capsys):
    def call(*words):
        extra = IN_PROCESS if words[0] in ("build", "validate") else []
        return main([*map(str, words), *extra]), *capsys.readouterr()

    return call


def test_a_build_prints_one_object_and_no_noise(photos, out):
    put(photos.folder / "loud.py", "print('hello')\ndef f(row):\n    print('row')\n    return row")
    words = [
        "manifest.csv",
        "--output",
        out,
        "--runner",
        "DirectRunner",
        "--num_shards=2",
        "--code-version=1",
        "--json",
    ]
    done = command("build", *words, "--transform=loud:f", cwd=photos.manifest.parent)
    expected = {
        "status": "published",
        "version": "v000001",
        "path": str(out / "v000001"),
        "rows": 12,
    }
    expected |= {
        "written": 12,
        "rejected": 0,
        "duplicates": 0,
        "skipped": 0,
        "records": 12,
        "decoded": 12,
        "reused": 0,
    }
    assert json.loads(done.stdout).items() >= expected.items()
    assert set(done.stderr.splitlines()) == {
        "hello",
        "row",
        "Reading manifests",
        "Writing: 12 rows",
        "Validating: 12 records",
    }


def test_a_result_that_cannot_be_printed_is_not_blamed_on_the_data(photos, out):
    with open("/dev/full", "w") as full:
        words = [*COMMAND, "build", photos.manifest, "--output", out, "--json"]
        done = subprocess.run(words, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 3
    assert done.stderr.endswith("error: Could not print the result: No space left on device.\n")


def test_a_dry_run_that_finds_no_file_promises_no_shard(call, tmp_path, out):
    manifest = put(tmp_path / "train.csv", "path,label\ngone.jpg,cat\n")
    _, said, warned = call("build", manifest, "--output", out, "--dry-run")
    assert "would write 0 records in 0 shards" in said
    assert "The build would be refused" in warned


def test_a_dry_run_on_folders_of_numbered_classes_reads_plainly(call, tmp_path, out):
    for number in range(3):
        put(tmp_path / f"data/{number // 2}/{number}.png", noise(number, 8, 8))
    lines = call("build", tmp_path / "data", "--output", out, "--dry-run")[1].splitlines()
    assert f"  detected   {tmp_path}/data: folders of classes" in lines
    assert "  classes    0: 2, 1: 1" in lines


def test_a_phase_that_many_tasks_announce_begins_once(capsys):
    progress = Progress()
    for name in ("Downloading", "Downloading", "Writing"):
        progress(events.Phase(name))
    assert capsys.readouterr().err == "Downloading\nWriting\n"


def test_the_summary_tells_of_masks_that_no_option_named(call, tmp_path, out):
    for name in "ab":
        put(tmp_path / f"data/images/{name}.png", noise(ord(name), 8, 8))
        put(tmp_path / f"data/masks/{name}.png", np.eye(8, dtype=np.uint8))
    assert "  masks      from 2 files\n" in call("build", tmp_path / "data", "--output", out)[1]
    without = call("build", tmp_path / "data", "--output", tmp_path / "bare", "--mask-column=none")
    assert without[0] == 0 and "  masks " not in without[1]


def test_the_summary_says_what_each_column_is_used_for(call, tmp_path, out):
    put(tmp_path / "a.png", noise(0, 8, 8))
    put(tmp_path / "m.csv", "id,age,site,camera\na,3,north,x\n")
    put(tmp_path / "labels.csv", "id,breed\na,pug\n")
    words = ["--path-template", "{id}.png", "--key-column", "id", "--keep-columns", "age,site"]
    words += ["--join", tmp_path / "labels.csv", "--join-on", "id", "--label-column", "breed"]
    lines = call("build", tmp_path / "m.csv", "--output", out, *words)[1].splitlines()
    assert lines[-4:] == [
        "  columns    age, site: stored under meta/",
        "             breed: the label",
        "             id: the key; used by --join; the image's path",
        "  ignored    1 column: camera",
    ]


def test_a_failure_that_is_not_explained_points_to_the_traceback():
    error = as_our_error(WorkerFailure("Traceback:\n  a frame\nKeyError: 'x'"))
    first, hint = str(error).splitlines()
    assert first == "The job failed: KeyError: 'x'" and "--debug" in hint


def test_a_codecs_failure_keeps_the_words_after_beams_note():
    failure = "UnicodeDecodeError: 'ascii [while running 'Map(f)']' codec can't decode byte 0xe9"
    first, _ = str(as_our_error(WorkerFailure(failure))).splitlines()
    assert first == "The job failed: UnicodeDecodeError: 'ascii' codec can't decode byte 0xe9"


def test_a_message_shows_no_python_list_or_dict(call, tmp_path, out):
    with pytest.raises(UsageError, match=r'^--splits "train=0.5,test=0.2": '):
        Options.parse({"splits": {"train": 0.5, "test": 0.2}})
    with pytest.raises(UsageError, match=r'^--tile "0,8": '):
        Options.parse({"tile": [0, 8]})
    put(tmp_path / "m.jsonl", '{"path": "a.png"}\n["b.png", null]\n')
    assert 'not ["b.png", null].' in call("build", tmp_path / "m.jsonl", "--output", out)[2]


def test_a_terminal_gets_a_live_bar(photos, out):
    ours, theirs = pty.openpty()
    words = [*COMMAND, "build", photos.manifest, "--output", out]
    with subprocess.Popen(
        words,
        stdout=subprocess.PIPE,
        stderr=theirs,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "100"},
    ) as process:
        os.close(theirs)
        screen = b""
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 4096):
                screen += chunk
        assert b"Published" in process.stdout.read()
    assert "━" in screen.decode()
    assert b"/s, 0:00 left" in screen


def test_summaries_and_exit_statuses(call, photos, out):
    status, stdout, _ = call("build", photos.manifest, "--output", out)
    assert (status, "12 records in 1 shard" in stdout, "cat 6, dog 6" in stdout) == (0, True, True)
    assert call("validate", out)[:2] == (0, "Valid: 12 records in 1 shard.\n")
    put(photos.folder / "images/000.jpg", b"")
    status, stdout, stderr = call("build", photos.manifest, "--output", out, "--json")
    assert (status, json.loads(stdout)["status"], json.loads(stdout)["rejected"]) == (
        1,
        "refused",
        1,
    )
    assert f"All rejects are listed in {out}/_work/rejects.jsonl" in stderr
    assert "Dry run" in call("build", photos.manifest, "--output", out, "--dry-run")[1]
    assert "1 rejected" in call("build", photos.manifest, "--output", out, "--max-rejects", "1")[1]
    assert "removed    1  (images/000.jpg)" in call("diff", out / "v000001", out)[1]
    assert "Would remove v000001" in call("prune", out, "--keep=1", "--dry-run")[1]
    flip(shards(out)[0], 99)
    status, stdout, _ = call("validate", out, "--json")
    assert (status, json.loads(stdout)["ok"], json.loads(stdout)["problems"][0]["record"]) == (
        1,
        False,
        0,
    )
    status, stdout, stderr = call(
        "build", photos.manifest, "--output", photos.manifest / "x", "--json"
    )
    assert (status, json.loads(stdout)["status"], "Traceback" in stderr) == (3, "failed", False)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("biuld", 'Did you mean "build"'),
        ("build m.csv", "--output DIR"),
        ("build --output o", "at least one manifest"),
        ("build absent.csv --output o", "no such manifest"),
        ("build m.csv --output o --num-shard 4", 'Did you mean "--num-shards"'),
        ("build m.csv --output o --comp gzip", "no option --comp"),
        ("build m.csv --output o --temp_locaton x", 'Did you mean "--temp_location"'),
        ("build m.csv --output o --num_workers many", "Beam's argument --num_workers"),
        ("build m.csv --output o --runner Nothing", "Unexpected pipeline runner"),
        ("build m.csv --output o --full=maybe", "expected true or false"),
        ("build m.csv --output", "--output needs a value"),
        ("build http://127.0.0.1/m.csv --output o", "not supported"),
        ("validate absent", "nothing at"),
        ("prune . --keep 0", "at least 1"),
        ("prune . --keep 1", "not a dataset's folder"),
        ("inspect . --shet x", 'Did you mean "--sheet"'),
    ],
)
def test_wrong_usage_exits_with_2(call, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    status, stdout, stderr = call(*words.split(), "--json")
    assert status == 2
    assert message in stderr
    assert message in json.loads(stdout)["error"]
    assert os.listdir() == []


def test_flags_as_dataflow_and_airflow_spell_them():
    parsed = parse(
        [
            "build",
            "--no_shuffle=false",
            "--full",
            "a.csv",
            "--no_auth",
            "b.csv",
            "--region",
            "r",
            "--dry_run",
        ]
    )
    assert parsed.operands == ["a.csv", "b.csv"]
    assert parsed.build_options == {"no_shuffle": "false", "full": "true", "dry_run": "true"}
    assert parsed.beam_flags == ["--no_auth=true", "--region=r"]
    assert (
        "--dry_run=True" in parse(["build", "--runner=DataflowRunner", "--dry_run=True"]).beam_flags
    )


@pytest.mark.parametrize("name", COMMANDS)
def test_help_loads_nothing_heavy(name):
    code = "import sys; from beam_tfrec.cli.main import main; main([sys.argv[1], '--help']); "
    text = python(
        code + "assert not {'apache_beam', 'tensorflow', 'numpy'} & set(sys.modules)", name
    )
    assert text.startswith(f"usage: beam-tfrec {name}")


def test_the_short_help_fits_a_screen_and_the_long_one_has_every_option(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    short, whole = (help_text("build", is_whole) for is_whole in (False, True))
    assert len(short.splitlines()) <= 60 and max(map(len, short.splitlines())) <= 80
    assert all(f"  {flag(name)}" in whole for name in DEFINITIONS)
    examples = re.findall(r"^  beam-tfrec (.*)", short.replace("\\\n", ""), re.MULTILINE)
    assert len(examples) == 3
    for example in examples:
        assert Options.parse(parse(example.split()).build_options).given


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("bu", "build"),
        ("build m.csv --tile-o", "--tile-overlap"),
        ("build m.csv --image-encoding o", "original"),
        ("validate out --de", "--deep --debug"),
    ],
)
def test_bash_completes_commands_options_and_choices(tmp_path, typed, offered):
    script = put(tmp_path / "completion.sh", completion("bash"))
    ask = (
        f"source {script}; COMP_WORDS=(beam-tfrec {typed}); COMP_CWORD={len(typed.split())}; "
        '$(complete -p beam-tfrec | grep -o "_shtab[a-z_]*"); echo "${COMPREPLY[@]}"'
    )
    assert subprocess.check_output(["bash", "-c", ask], text=True, cwd=tmp_path).strip() == offered


@pytest.mark.parametrize("typed", ["--file", "--patch", "--format", "--augment"])
def test_an_option_that_is_not_near_is_not_suggested(typed):
    with pytest.raises(UsageError, match=r"here or in Beam\.$"):
        parse(["build", typed, "1"])


def test_a_mask_option_is_not_advised_where_it_would_be_refused(photos, out):
    for row in photos.rows:
        row |= {"mask": row["path"], "pet": row["label"]}
    report = beam_tfrec.build(photos.manifest, out, group_by="pet", dry_run=True)
    (message,) = (it.message for it in report.findings if it.code == "unused_data")
    assert "--keep-columns mask" in message and "--mask-column" not in message


def test_what_to_force_may_follow_a_space():
    parsed = parse(["build", "--force", "classes"])
    assert (parsed.build_options, parsed.operands) == ({"force": "classes"}, [])
    assert parse(["build", "--force", "m.csv"]).operands == ["m.csv"]


def test_words_agree_with_their_number():
    phrase = "box[es] [is|are] empty"
    assert [counted(it, phrase) for it in (1, 1200)] == ["1 box is empty", "1,200 boxes are empty"]
    assert [counted(it, "row") for it in (0, 1)] == ["0 rows", "1 row"]
    for note in NOTES.values():
        assert not re.match("1 record (were|are|have|hold )", counted(1, f"record[s] {note}"))


def test_the_public_names():
    """Every later release must keep these."""
    assert all(getattr(beam_tfrec, name) for name in beam_tfrec.__all__)
    released = """
        BuildReport DataError Dataset Error Finding Problem RunError SkipRow Split UsageError
        ValidationReport build open_dataset read_records validate
        AuditReport ExportReport Profile audit export inspect
        Difference RollbackReport VersionSummary diff rollback versions mix
        EraseReport FindReport PinReport erase find pin
        BuildExamples DecodeImages ReadDataset ReadManifest ValidateShards WriteDataset WriteShards
    """
    assert {*beam_tfrec.__all__, *beam_tfrec.transforms.__all__} == set(released.split())
