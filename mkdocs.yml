site_name: ulam
theme:
  name: readthedocs
  highlightjs: false
markdown_extensions: [tables, fenced_code]
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - Tasks: [choosing.md, models.md, diagnostics.md, plots.md, migrating.md, slow-densities.md, command-line.md]
  - Topics:
      [sampling.md, methods.md, distributions.md, integrals.md, evidence.md, discrete.md, denoising.md, filters.md,
       chains.md, information.md, fitting.md, gpu.md]
  - About: [trust.md, limits.md, benchmarks.md, reference.md, architecture.md]
