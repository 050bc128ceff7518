"""What conda's builds of Python lack, and what the oldest and the newest do differently."""

import textwrap


def run_script(account, source, *arguments):
    (account.home / "script.py").write_text(textwrap.dedent(source))
    done = account.run("python", "-W", "error", "script.py", *arguments)
    assert done.stderr == ""
    return done.stdout


def test_it_has_every_name_that_the_package_takes_from_the_standard_library(account):
    """conda builds Python against an old glibc, so it lacks os.memfd_create and the like."""
    source = """
        import ast, importlib, pathlib, sys

        def uses(tree):
            nodes = list(ast.walk(tree))
            imports = [node for node in nodes if isinstance(node, ast.Import)]
            modules = {alias.name for node in imports for alias in node.names}
            for node in nodes:
                if isinstance(node, ast.ImportFrom):
                    yield from ((node.module, alias.name) for alias in node.names)
                elif isinstance(node, ast.Attribute) and ast.unparse(node.value) in modules:
                    yield ast.unparse(node.value), node.attr

        files = pathlib.Path(sys.argv[1]).rglob("*.py")
        used = {use for file in files for use in uses(ast.parse(file.read_text()))}
        assert ("os", "posix_spawn") in used
        for module, name in sorted(used):
            if module.partition(".")[0] in sys.stdlib_module_names:
                if not hasattr(importlib.import_module(module), name):
                    print(module, name)
    """
    assert run_script(account, source, account.package) == ""


def test_a_pool_of_the_default_kind_pushes_and_saves(account):
    """That is a fork until Python 3.14, and then a fork server."""
    source = """
        import multiprocessing, muster

        def evaluate(rank):
            metrics = {"total": lambda table: int(table["x"].sum())}
            with muster.open("val", metrics, rank=rank, world_size=2, save="val.csv") as out:
                out.push(id=[rank], x=[rank + 1])
            return out.result()["total"]

        if __name__ == "__main__":
            with multiprocessing.Pool(2) as pool, muster.serve():
                print(pool.map(evaluate, range(2), chunksize=1))
    """
    assert run_script(account, source) == "[3, 3]\n"
    assert (account.home / "val.csv").read_text().split()[1:] == ["0,1", "1,2"]


def test_a_metrics_thread_pool_keeps_its_initializer(account):
    source = """
        import concurrent.futures, threading, muster

        local = threading.local()
        pool = concurrent.futures.ThreadPoolExecutor(1, "", setattr, (local, "scale", 7))
        scale = lambda table: pool.submit(getattr, local, "scale", 1).result()
        with muster.open("val", {"scale": scale}) as out:
            out.push(x=[1])
        print(out.result()["scale"])
    """
    assert run_script(account, source) == "7\n"


def test_what_a_method_sets_on_self_is_not_taken_for_a_librarys_setting(account):
    source = """
        from muster._evaluator.assignments import _stored_names

        def method(self, library, value):
            self.own = value
            library.setting = self

        print(_stored_names(method.__code__, "STORE_ATTR"))
    """
    assert run_script(account, source) == "{'setting'}\n"
