import fclkit


def test_clear_removes_our_files_and_no_others(cli, digits, empty_cache):
    scenario = fclkit.Scenario.si_blurry(digits)
    fclkit.run(scenario, ["afcl", "ncm"], cache=True)
    feature = empty_cache / "features-1" / "ab" / f"{'c' * 38}.pooled.safetensors"
    yours = [empty_cache / name for name in ("results/thesis.safetensors", "data/mnist/x", "notes")]
    for path in (feature, *yours):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(100_000))
    shown = [line.split()[:4] for line in cli.ok("cache").stdout.splitlines()[1:]]
    assert shown[0][3] == "2"
    assert shown[1:] == [["features", "0.1", "MB", "1"], ["data", "0.1", "MB", "1"]]

    cli.refused("cache clear results data", "features")
    cli.refused("cache clean", "clear")
    assert fclkit.run(scenario, cache=True).cached
    cli.ok("cache clear results")
    assert feature.exists()
    assert not fclkit.run(scenario, cache=True).cached
    cli.ok("cache clear")
    assert not feature.exists()
    assert all(path.exists() for path in yours)
