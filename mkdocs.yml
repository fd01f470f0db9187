site_name: polyspan
site_description: Train a subspace of policies once, then adapt to a changed system in a few episodes.
strict: true
use_directory_urls: false  # so that the pages also open straight from the disk
exclude_docs: /site/*.py
watch: [README.md, CHANGELOG.md, src]
hooks:
  - docs/site/repository.py
  - docs/site/reference.py
  - docs/site/commands.py
  - docs/site/equations.py

validation:
  links:
    anchors: warn
    unrecognized_links: warn

theme:
  name: material
  font: false  # web fonts would need the network
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [site/style.css]

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_section_style: list
            filters:  # the second hides methods that only polyspan itself calls
              - "!^_"
              - "!^(flat_step|members?|to_record|note|compilable|max_lag|candidates|from_episode|transitions|for_spaces)$"
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Overview: index.md
  - Tutorial: tutorial.md
  - Your system:
      - own-environment.md
      - robots.md
      - recordings.md
  - Training:
      - training.md
      - networks.md
      - defaults.md
      - tuning.md
      - varying.md
      - growing.md
      - evaluating.md
  - Adapting:
      - with-a-simulator.md
      - calibrating.md
      - adapting.md
      - real-system.md
      - deploying.md
  - Your controller:
      - controllers.md
      - from-a-pid-loop.md
      - from-stable-baselines3.md
  - Research:
      - studies.md
      - extending.md
      - results.md
      - performance.md
  - Algorithms and methods:
      - algorithms/reinforce.md
      - algorithms/a2c.md
      - algorithms/ppo.md
      - algorithms/sac.md
      - methods.md
      - methods/span.md
  - Reference:
      - api.md
      - commands.md
      - tasks.md
      - formats.md
      - architecture.md
      - CHANGELOG.md
