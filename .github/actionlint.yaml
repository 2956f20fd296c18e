# GitHub's image for macOS 27 is a preview, whose label actionlint does not know.
self-hosted-runner:
  labels: [xcode-27]
