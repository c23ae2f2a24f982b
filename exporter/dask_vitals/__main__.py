from dask_vitals.cli import main

main(prog_name="dask-vitals")
