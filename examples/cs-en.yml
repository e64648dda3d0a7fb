# Czech to English at the paper's full size, for a machine with GPUs. Check it first with
#   unflicker run examples/cs-en.yml --dry-run
# The mtdata corpora need the extra [mtdata]. They approximate the paper's WMT21
# training data. Put the other files in data/.
workdir: ../runs/cs-en
languages: [cs, en]
preset: base

train:
  - {mtdata: Statmt-europarl-10-ces-eng}
  - {mtdata: Statmt-news_commentary-16-ces-eng}
  - {mtdata: Statmt-commoncrawl_wmt13-1-ces-eng}
  - {mtdata: Tilde-rapid-2019-ces-eng}
  - {mtdata: ParaCrawl-paracrawl-7.1-eng-ces}
  - [data/czeng20.cs.gz, data/czeng20.en.gz]  # CzEng requires registration.
valid: [data/iwslt-dev.cs-en.cs, data/iwslt-dev.cs-en.en]
test:
  iwslt: [data/iwslt-test.cs-en.cs, data/iwslt-test.cs-en.en]
# comet: true   # needs the extra [comet]
