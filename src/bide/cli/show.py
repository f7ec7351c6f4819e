"""`bide show`: command jobs as a jobs file, or one run."""

import click

from bide.cli.target import Target, complete_job, json_option, pass_target


@click.command()
@click.argument("subject", metavar="[JOB|RUN]", required=False, shell_complete=complete_job)
@click.option("--run", "run_id", metavar="RUN", type=int, help="This run, even if a job is named by its number.")
@click.option("--secrets", is_flag=True, help="Show a job's variables and the address of its ping.")
@json_option
@pass_target
def show(target: Target, subject: str | None, run_id: int | None, secrets: bool, as_json: bool) -> None:
    """Print a command job, or all of them, as a jobs file. Given a run's number, show its arguments and result."""
    if subject is not None and run_id is not None:
        raise click.UsageError("give a job or --run, not both")
    if subject and subject.isdecimal() and all(spec.name != subject for spec in target.app.definitions()):
        run_id = int(subject[:30])
    if run_id is not None:
        from bide.cli.runs import show_run

        show_run(target, run_id, as_json)
    elif as_json:
        raise click.UsageError("jobs are shown as TOML: for JSON, use `bide status --json`")
    else:
        from bide.cli.apply import show_jobs

        show_jobs(target, subject, secrets)
