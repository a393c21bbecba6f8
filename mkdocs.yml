site_name: caps_keras
site_description: Fast, tested capsule networks for Keras 3
site_dir: build/site
theme:
  name: readthedocs
  highlightjs: false
nav:
  - Get started:
      - index.md
      - install.md
  - How-to guides:
      - images.md
      - signs.md
      - study.md
      - deployment.md
      - papers.md
  - Reference:
      - data.md
      - splits.md
      - models.md
      - layers.md
      - api.md
      - results.md
      - speed.md
      - development.md
not_in_nav: /results/
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            filters: ["!^_", "!^(build|call|get_config|from_config|compute_output_s.*|compute_mask)$"]
            separate_signature: true
            show_root_heading: true
            show_source: false
            heading_level: 3
