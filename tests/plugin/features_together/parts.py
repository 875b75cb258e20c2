"""What the tests of this folder share."""

BATCH = "inbox(run_as='batch', {}).collect('csv').map(helpers.read_file).step(lambda c: pl.concat(c.current))"
