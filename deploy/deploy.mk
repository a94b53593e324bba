# The image, the chart and their tests. Paths are relative to the top of the repository.

IMAGE ?= localhost/holdfast:$(shell sed -n 's/^appVersion: //p' deploy/helm/holdfast/Chart.yaml)
# Installed from conda-forge on first use, unless you name your own.
HELM_CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/holdfast
HELM3 ?= $(HELM_CACHE)/helm-3.19.0/bin/helm
HELM4 ?= $(HELM_CACHE)/helm-4.2.0/bin/helm

# $(call static-binary,CARGO_FLAGS,DESTINATION). Only the last step of the build differs from an
# ordinary one, so no dependency is compiled again.
define static-binary
	built=$$(cargo rustc --locked --bin holdfast $(1) --message-format json-render-diagnostics \
	    -- -C target-feature=+crt-static | sed -n 's/.*"executable":"\([^"]*\)".*/\1/p') && \
	  test -n "$$built" && install -D "$$built" $(2)
endef

.PHONY: image chart-crds helm test-chart test-node

## Build the image as target/holdfast-image.tar; IMAGE names it.
image:
	$(call static-binary,--release --features aws,target/static/release/holdfast)
	deploy/build-image target/static/release/holdfast '$(IMAGE)' target/holdfast-image.tar

## Write the chart's copies of the custom resource definitions.
chart-crds:
	for group in holdfast.dev karpenter.sh karpenter.k8s.aws; do \
	  cargo run --locked --quiet -- crds --group $$group >deploy/helm/holdfast/files/crds/$$group.yaml || exit; \
	done

helm: $(HELM3) $(HELM4)

$(HELM_CACHE)/helm-%/bin/helm:
	micromamba create --yes --quiet --override-channels --channel conda-forge \
	  --prefix $(HELM_CACHE)/helm-$* kubernetes-helm=$*

## Check the chart under Helm 3 and 4, its alert rules and its dashboard.
test-chart: helm
	tests/chart/run $(HELM3) $(HELM4)

## Install the chart on a real kubelet (needs root); SCENARIOS picks some.
test-node: $(HELM4)
	HELM=$(HELM4) tests/node/run --check
	$(call static-binary,,target/static/debug/holdfast)
	HELM=$(HELM4) tests/node/run target/static/debug/holdfast $(SCENARIOS)
