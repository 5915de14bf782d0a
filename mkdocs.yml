site_name: Polyad
site_description: Multi-way data analysis
strict: true
use_directory_urls: false
validation:
  omitted_files: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

markdown_extensions:
  - tables
  - toc: { permalink: true }
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            show_source: false
            show_bases: false
            members_order: alphabetical
            filters: ["!^_"]

nav:
  - Start: index.md
  - A first fit:
      - Fitting: fitting.md
      - Reading data: reading.md
      - Constraints: constraints.md
      - Plots and reports: plots-and-reports.md
      - Concentrations: calibration.md
      - The command line: command-line.md
  - Are my components dependent?:
      - PARALIND: paralind.md
      - Finding dependencies: finding-dependencies.md
      - Tucker and PARATUCK2: tucker.md
      - What is unique: uniqueness.md
  - How many components?:
      - Rank and validation: rank.md
      - Too many components: algorithms.md
  - Are my cells comparable?:
      - The audit: audit.md
      - Preprocessing: preprocessing.md
      - Offsets: offsets.md
      - Optimal scaling: optimal-scaling.md
  - Does time drift?:
      - Shifts and warps: shifts.md
      - PARAFAC2: parafac2.md
      - Curve resolution: mcr.md
  - Fluorescence: fluorescence.md
  - Coming from MATLAB or R: other-tools.md
  - Too large, or too slow?:
      - Large data: large-data.md
      - Long runs: long-runs.md
  - Reference:
      - API: api.md
      - Benchmarks: benchmarks.md
      - Method: method.md
      - Files: files.md
      - Simulation: simulation.md
