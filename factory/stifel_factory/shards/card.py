"""The dataset card, which tells Hugging Face `datasets` where the rows are."""

MARKER = "<!-- stifel-factory dataset card -->"

# The card holds no figures: it is written once, and its owner may then edit it.
CARD = f"""\
---
configs:
  - config_name: default
    data_files:
      - split: train
        path: data/*.parquet
tags:
  - synthetic
  - arithmetic
---
{MARKER}

# A stifel-factory dataset

The rows are in `data/*.parquet`. Every number is a decimal string, because most do not fit 64 bits.
Where there is a `split` column, filter on it: `datasets` loads all rows as `train`.

`manifest.json` has the recipe, the range and the digests. `factory inspect` shows them, and
`factory verify` checks the rows against them.
"""
