# English to German at the paper's full size, for a machine with GPUs. Check it first with
#   unflicker run examples/en-de.yml --dry-run
# The mtdata corpora need the extra [mtdata]. They approximate the paper's IWSLT21
# training data. Put the other files in data/.
workdir: ../runs/en-de
languages: [en, de]
preset: base

train:
  - {mtdata: Statmt-europarl-10-deu-eng}
  - {mtdata: Statmt-news_commentary-16-deu-eng}
  - {mtdata: Statmt-commoncrawl_wmt13-1-deu-eng}
  - {mtdata: Tilde-rapid-2019-deu-eng}
  - {mtdata: OPUS-opensubtitles-v2018-deu-eng}
valid: [data/iwslt-dev.en-de.en, data/iwslt-dev.en-de.de]
test:
  iwslt: [data/iwslt-test.en-de.en, data/iwslt-test.en-de.de]
  esic:  # Each line is a whole speech.
    {source: data/esic-test.en, target: data/esic-test.de, aligned_by: document}
# comet: true   # needs the extra [comet]
