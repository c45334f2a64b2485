"""`podyard bench ...`."""

from cyclopts import App

from podyard_cli.measure import bench_calls, bench_kernels, bench_scheduler, bench_workers

app = App(name="bench")
app.command(bench_calls.calls)
app.command(bench_kernels.kernels)
app.command(bench_scheduler.scheduler)
app.command(bench_workers.workers)
