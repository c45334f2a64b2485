"""What to say about a command line that cannot be parsed."""

import shlex

from cyclopts import App, CycloptsError, UnknownOptionError, UnusedCliTokensError

_TAKE_JOB_OPTIONS = ("run", "rerun", "matmul", "conv2d")
_FOR_SLURM = {
    ("--time", "-t"): "--limit, as in --limit 2h",
    ("--gres", "--gpus", "--gpus-per-node", "-G"): "--gpu, as in --gpu h100:8",
    ("--mem", "--mem-per-cpu", "--mem-per-gpu"): "--memory for the job, as in --memory 8GiB",
    ("--job-name", "-J"): "--name",
    ("--cpus-per-task", "--cpus-per-gpu", "-c"): "--cpu for the job, as in --cpu 4",
    ("--partition", "--constraint", "-C"): "--gpu for the kind of machine, and --zone for where",
    ("--nodes", "-N"): "--gpu with the devices of all the hosts, as in --gpu h100:16 for two",
    ("--account", "-A"): "--org",
    ("--dependency", "-d"): "--after JOB for afterok, and --after-any JOB for afterany",
    ("-a",): "--array, as in --array 0-99",
    ("--requeue",): "--retries N after a failure, or --preemptible",
    ("--reservation",): "--booking",
}


def explain(error: CycloptsError, app: App, arguments: list[str]) -> str:
    error.verbose = False
    command = " ".join(["podyard", *(error.command_chain or ())])
    return f"{_cause(error, app, arguments)} See `{command} --help`."


def _cause(error: CycloptsError, app: App, arguments: list[str]) -> str:
    if arguments[:1] == ["run"] and (stray := _word_after_the_image(app, arguments)):
        return (
            f"{stray!r} follows the image. Put `--` before the command, as in "
            "`podyard run --gpu l4 IMAGE -- python train.py`."
        )
    if arguments[:1] == ["exec"] and (stray := _word_after_the_image(app, arguments)):
        return f"{stray!r} follows the job. Put `--` before the command: `podyard exec JOB -- ls`."
    if isinstance(error, UnusedCliTokensError):
        return f"Too many arguments: {shlex.join(error.unused_tokens or ())}."
    if isinstance(error, UnknownOptionError) and arguments[0] in _TAKE_JOB_OPTIONS:
        option = (error.token.keyword or error.token.value).partition("=")[0]
        for slurms, ours in _FOR_SLURM.items():
            if option in slurms:
                return f"{option} is Slurm's option. Here, use {ours}."
    return str(error)


def _word_after_the_image(app: App, arguments: list[str]) -> str | None:
    """The line is tried up to each option, since a command's own options hide the real mistake."""
    options = [at for at, word in enumerate(arguments) if word.startswith("-")]
    for end in [*options, len(arguments)]:
        try:
            app.parse_args(arguments[:end], print_error=False, exit_on_error=False)
        except UnusedCliTokensError as error:
            return next(iter(error.unused_tokens or ()), None)
        except UnknownOptionError:
            break
        except CycloptsError:  # Such as for an image that is yet to come.
            continue
    return None
