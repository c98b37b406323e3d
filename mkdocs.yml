site_name: Outrider
docs_dir: build/pages
site_dir: build/site
use_directory_urls: false  # so that it opens without a server
exclude_docs: |
  __pycache__/
  docs/*.py

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - README.md
  - Start:
      - docs/tutorial.md
      - docs/guide.md
      - docs/troubleshooting.md
      - docs/migrating.md
  - Use:
      - docs/environments.md
      - docs/simulators.md
      - docs/agents.md
      - docs/bonuses.md
      - docs/exploration.md
      - docs/extending.md
      - docs/resuming.md
      - docs/outputs.md
      - docs/scaling.md
  - Look up:
      - docs/settings.md
      - docs/api.md
      - docs/methods.md
      - docs/formats.md
      - docs/results.md
      - docs/performance.md
  - Project:
      - CHANGELOG.md
      - docs/architecture.md
      - CONTRIBUTING.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            members_order: source
            filters: ["!^_"]
            docstring_section_style: list
