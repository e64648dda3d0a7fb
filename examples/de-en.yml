# German to English at the paper's full size, for a machine with GPUs. Check it first with
#   unflicker run examples/de-en.yml --dry-run
# The mtdata corpora need the extra [mtdata]. They approximate the paper's IWSLT21
# training data. Put the other files in data/.
workdir: ../runs/de-en
languages: [de, en]
preset: base

train:
  - {mtdata: Statmt-europarl-10-deu-eng}
  - {mtdata: Statmt-news_commentary-16-deu-eng}
  - {mtdata: Statmt-commoncrawl_wmt13-1-deu-eng}
  - {mtdata: Tilde-rapid-2019-deu-eng}
  - {mtdata: OPUS-opensubtitles-v2018-deu-eng}
valid: [data/iwslt-dev.de-en.de, data/iwslt-dev.de-en.en]
test:
  iwslt: [data/iwslt-test.de-en.de, data/iwslt-test.de-en.en]
# comet: true   # needs the extra [comet]
