site_name: jfer
theme:
  name: readthedocs
  highlightjs: false # which would be fetched from another host
use_directory_urls: false
hooks: [docs/site/hooks.py]
markdown_extensions:
  - pymdownx.superfences
  - toc:
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # as GitHub's
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - README.md
  - Guides:
      - docs/guides/reproduce.md
      - docs/guides/own-model.md
      - docs/guides/recordings.md
      - docs/guides/cluster.md
      - docs/tutorial.md
      - docs/terms.md
  - Data:
      - docs/input.md
      - docs/datasets/manifests.md
      - docs/datasets/class-folders.md
      - docs/datasets/micro-expressions.md
      - docs/datasets/cd6me.md
      - docs/datasets/ckplus.md
      - docs/datasets/acted.md
      - docs/datasets/in-the-wild.md
      - docs/check.md
      - docs/faces.md
      - docs/classes.md
  - Methods:
      - docs/flow.md
      - docs/fisher-top.md
      - docs/transformers.md
      - docs/cnn-lstm.md
      - docs/attribute-forest.md
      - docs/au-bayes.md
  - Scores and studies:
      - docs/evaluation.md
      - docs/units-and-values.md
      - docs/inflated-scores.md
      - docs/compare.md
      - docs/sweeps.md
      - docs/robustness.md
      - docs/paper.md
  - Use:
      - docs/models.md
      - docs/spotting.md
  - Running:
      - docs/config.md
      - docs/runs.md
      - docs/clusters.md
      - docs/gpu.md
      - docs/speed.md
  - Python:
      - docs/api.md
      - docs/own-method.md
      - docs/core.md
      - docs/heads.md
      - docs/architecture.md
  - Reference:
      - docs/reference/commands.md
      - docs/reference/keys.md
      - docs/reference/api.md
      - docs/reference/rules.md
      - CHANGELOG.md
