# English to Czech at the paper's full size, for a machine with GPUs. Check it first with
#   unflicker run examples/en-cs.yml --dry-run
# The mtdata corpora need the extra [mtdata]. They approximate the paper's WMT21
# training data. Put the other files in data/.
workdir: ../runs/en-cs
languages: [en, cs]
preset: base

train:
  - {mtdata: Statmt-europarl-10-ces-eng}
  - {mtdata: Statmt-news_commentary-16-ces-eng}
  - {mtdata: Statmt-commoncrawl_wmt13-1-ces-eng}
  - {mtdata: Tilde-rapid-2019-ces-eng}
  - {mtdata: ParaCrawl-paracrawl-7.1-eng-ces}
  - [data/czeng20.en.gz, data/czeng20.cs.gz]  # CzEng requires registration.
valid: [data/iwslt-dev.en-cs.en, data/iwslt-dev.en-cs.cs]
test:
  iwslt: [data/iwslt-test.en-cs.en, data/iwslt-test.en-cs.cs]
  esic:  # Each line is a whole speech.
    {source: data/esic-test.en, target: data/esic-test.cs, aligned_by: document}
# comet: true   # needs the extra [comet]
