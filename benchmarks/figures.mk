# Every figure in the README and the manual, from one wheel. Run it from the repository's root:
#
#   make -f benchmarks/figures.mk returns   # about two hours of one core; -j runs parts side by side
#   make -f benchmarks/figures.mk speeds    # leave the machine idle meanwhile
#
# The first command builds a wheel of the checkout, and installs it in OUT. Later ones use that
# wheel, whatever has changed since, and go on where the last one stopped. Each part leaves its
# tables in OUT/PART.md, and the raw results that the repository keeps in benchmarks/results/.

PYTHON ?= python3
OUT ?= runs/figures
BIN := $(OUT)/venv/bin
RESULTS := benchmarks/results
RUN := $(BIN)/python benchmarks
CALIBRATE := $(RUN)/calibration.py --policies $(OUT)/calibration
STUDY = $(BIN)/polyspan study benchmarks/$(1).toml --out $(OUT)/study > $@ \
	&& cp $(OUT)/study/results.csv $(RESULTS)/$(1).csv
RETURNS := demo results mismatch black-box growing alarms searches calibration controllers \
	defaults networks sac textbook

.DELETE_ON_ERROR:
.PHONY: returns speeds

returns: $(RETURNS:%=$(OUT)/%.md)
	$(RUN)/tables.py docs/gaps.png

speeds: $(OUT)/speed.md

$(OUT)/installed:
	$(PYTHON) -m venv $(OUT)/venv
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir $(OUT)/wheel .
	$(BIN)/pip install --quiet "$$(echo $(OUT)/wheel/*.whl)[dev]" "mujoco[sysid]" \
		popgym minatar $$(grep -E '^(torch|stable-baselines3)=' benchmarks/peers.txt)
	rm -f $(RESULTS)/calibration.jsonl
	$(RUN)/defaults.py forget polyspan
	touch $@

$(RETURNS:%=$(OUT)/%.md) $(OUT)/speed.md: | $(OUT)/installed

$(OUT)/demo.md:
	$(RUN)/demo.py docs/adapted.gif > $@

# The studies share a folder, and so their policies. A folder takes one study at a time.
$(OUT)/results.md:
	$(call STUDY,results)

$(OUT)/growing.md: | $(OUT)/results.md
	$(RUN)/growing.py $(OUT)/study $(OUT)/growing > $@

$(OUT)/alarms.md: | $(OUT)/results.md
	$(RUN)/alarms.py $(OUT)/study > $@

$(OUT)/mismatch.md: | $(OUT)/results.md
	$(call STUDY,mismatch)

$(OUT)/black-box.md: | $(OUT)/mismatch.md
	$(call STUDY,black-box)

$(OUT)/searches.md:
	$(RUN)/searches.py $(OUT)/searches --seeds 1 --searches 100 > $@

$(OUT)/calibration.md:
	$(CALIBRATE) default named sysid black-box process --seeds 1 > $@
	$(CALIBRATE) intervals --only v1 >> $@

$(OUT)/controllers.md:
	$(RUN)/controllers.py $(OUT)/controllers --seeds 1 --publish > $@

$(OUT)/defaults.md:
	$(RUN)/defaults.py run polyspan --seeds 0
	$(RUN)/defaults.py table > $@

$(OUT)/networks.md:
	$(RUN)/speed.py network-returns > $@

$(OUT)/sac.md:
	$(RUN)/speed.py sac-pendulum > $@

$(OUT)/textbook.md:
	$(BIN)/polyspan train CartPole-v1 --preset textbook --out $(OUT)/textbook > $@
	cp $(OUT)/textbook/returns.png docs/algorithms/textbook.png

$(OUT)/speed.md:
	$(RUN)/speed.py rejax rltools > $@
	$(RUN)/speed.py sizes faults factory host networks sac study starting seeds --rounds 1 >> $@
	$(RUN)/acting.py >> $@
	$(RUN)/exported.py >> $@
