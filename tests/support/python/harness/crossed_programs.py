"""Two programs on two ranks, whose rows would mix if they were paired in order of arrival."""

# Prints the sum of the ranks' values. Rank 0 opens for the value 1 first, and rank 1 for 10.
CROSSED = """
    import multiprocessing, os, pathlib, sys, time
    def evaluate(value):
        names = "RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"
        rank = int(next(filter(None, map(os.getenv, names))))
        order = ["0-1", "1-10", "0-10", "1-1"]
        for earlier in order[: order.index(f"{rank}-{value}")]:
            while not os.path.exists(earlier):
                time.sleep(0.02)
        with muster.open("val", join_timeout=float(os.getenv("JOIN", "600"))) as out:
            pathlib.Path(f"{rank}-{value}").touch()
            out.push(id=[rank], value=[value])
        os.write(1, b"%d:%d " % (value, out.result().table()["value"].sum()))
    if __name__ == "__main__":
        value = int(os.getenv("VALUE") or os.getenv("DB_PASS") or sys.argv[1])
        if "spawn" in sys.argv:
            multiprocessing.get_context("spawn").Process(target=evaluate, args=[value]).start()
        else:
            evaluate(value)
"""
# A shell's wait for a file, such as the RANK-VALUE that CROSSED makes once it has opened.
AFTER = "until [ -e {} ]; do sleep 0.02; done"
