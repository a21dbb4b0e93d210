# Packages, and the checks of deployments/ that are too heavy for "make test".

# Each is a script in deployments/check. To run some: make check-deployments CHECKS=slurm
CHECKS ?= package go-install image kubernetes prometheus slurm

.PHONY: dist check-deployments

dist:
	VERSION='$(VERSION)' UNPATCHED_GO='$(UNPATCHED_GO)' sh deployments/dist.sh

check-deployments:
	sh deployments/tools.sh deployments
	@for check in $(CHECKS); do echo "== $$check"; sh deployments/check/$$check.sh || exit; done
