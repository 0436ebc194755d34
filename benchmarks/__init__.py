"""loopq beside its peers, in one run.

python -m venv PEERS && PEERS/bin/pip install -r benchmarks/requirements.txt
python -m benchmarks --peers-python PEERS/bin/python
"""
