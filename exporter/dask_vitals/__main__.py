from dask_vitals.commands.cli import main

main(prog_name="dask-vitals")
