# Values that make the official Karpenter chart run Plumbline. Add them to the ones you have.
# `make push` writes a copy with the three values filled in.
controller:
  image:
    repository: "${REPO}"
    tag: "${TAG}"
    # The official chart pins its own digest. If that is left in place, the image cannot be pulled.
    digest: "${DIGEST}"
