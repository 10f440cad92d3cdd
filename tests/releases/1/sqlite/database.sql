BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
CREATE TABLE artifacts (
	job_id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	attempt INTEGER NOT NULL, 
	step BIGINT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	CONSTRAINT pk_artifacts PRIMARY KEY (job_id, name), 
	CONSTRAINT fk_artifacts_job_id FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "artifacts" VALUES('job_01MARY358DZ9QXXF5S0S22VM87','samples-eval-step-4.json',1,4,1.79828068799099016188e+09);
INSERT INTO "artifacts" VALUES('job_01MARY358DZ9QXXF5S0S22VM87','calibration-eval-step-4.png',1,4,1.79828068879798650737e+09);
INSERT INTO "artifacts" VALUES('job_01MARY358DZ9QXXF5S0S22VM87','gaps-eval-step-4.png',1,4,1.79828068879899239532e+09);
INSERT INTO "artifacts" VALUES('job_01MARY3R9MP06MG75Y9S21WBKA','replies-eval-step-0.json',1,0,1.79828071014701581001e+09);
INSERT INTO "artifacts" VALUES('job_01MARY3R9MP06MG75Y9S21WBKA','replies-eval-step-4.json',1,4,1.79828071029700493812e+09);
INSERT INTO "artifacts" VALUES('job_01MARY44DN8S38P9MEE2PY64AK','replies-eval-step-0.json',1,0,1.79828072522200942042e+09);
INSERT INTO "artifacts" VALUES('job_01MARY44DN8S38P9MEE2PY64AK','rollouts-step-1.json',1,1,1.79828072522200942042e+09);
INSERT INTO "artifacts" VALUES('job_01MARY44DN8S38P9MEE2PY64AK','rollouts-step-2.json',1,2,1.7982807252249865532e+09);
INSERT INTO "artifacts" VALUES('job_01MARY44DN8S38P9MEE2PY64AK','rollouts-step-3.json',1,3,1.7982807252249865532e+09);
INSERT INTO "artifacts" VALUES('job_01MARY44DN8S38P9MEE2PY64AK','rollouts-step-4.json',1,4,1.79828072576901912696e+09);
INSERT INTO "artifacts" VALUES('job_01MARY44DN8S38P9MEE2PY64AK','rollouts-step-5.json',1,5,1.79828072576901912696e+09);
INSERT INTO "artifacts" VALUES('job_01MARY44DN8S38P9MEE2PY64AK','rollouts-step-6.json',1,6,1.79828072576998472219e+09);
INSERT INTO "artifacts" VALUES('job_01MARY44DN8S38P9MEE2PY64AK','rollouts-step-7.json',1,7,1.79828072631099963188e+09);
INSERT INTO "artifacts" VALUES('job_01MARY44DN8S38P9MEE2PY64AK','rollouts-step-8.json',1,8,1.79828072631301140787e+09);
INSERT INTO "artifacts" VALUES('job_01MARY44DN8S38P9MEE2PY64AK','rollouts-step-9.json',1,9,1.79828072631301140787e+09);
INSERT INTO "artifacts" VALUES('job_01MARY44DN8S38P9MEE2PY64AK','rollouts-step-10.json',1,10,1.79828072631401729582e+09);
INSERT INTO "artifacts" VALUES('job_01MARY44DN8S38P9MEE2PY64AK','rollouts-step-11.json',1,11,1.79828072691200232507e+09);
INSERT INTO "artifacts" VALUES('job_01MARY44DN8S38P9MEE2PY64AK','rollouts-step-12.json',1,12,1.79828072691699123383e+09);
INSERT INTO "artifacts" VALUES('job_01MARY44DN8S38P9MEE2PY64AK','rollouts-step-13.json',1,13,1.79828072691799688339e+09);
INSERT INTO "artifacts" VALUES('job_01MARY44DN8S38P9MEE2PY64AK','rollouts-step-14.json',1,14,1.79828072691799688339e+09);
INSERT INTO "artifacts" VALUES('job_01MARY44DN8S38P9MEE2PY64AK','rollouts-step-15.json',1,15,1.79828072746500682837e+09);
INSERT INTO "artifacts" VALUES('job_01MARY44DN8S38P9MEE2PY64AK','rollouts-step-16.json',1,16,1.79828072746500682837e+09);
INSERT INTO "artifacts" VALUES('job_01MARY44DN8S38P9MEE2PY64AK','rollouts-step-17.json',1,17,1.79828072746601247793e+09);
INSERT INTO "artifacts" VALUES('job_01MARY44DN8S38P9MEE2PY64AK','rollouts-step-18.json',1,18,1.79828072746601247793e+09);
INSERT INTO "artifacts" VALUES('job_01MARY44DN8S38P9MEE2PY64AK','rollouts-step-19.json',1,19,1.79828072799600362772e+09);
INSERT INTO "artifacts" VALUES('job_01MARY44DN8S38P9MEE2PY64AK','rollouts-step-20.json',1,20,1.7982807279970095158e+09);
INSERT INTO "artifacts" VALUES('job_01MARY44DN8S38P9MEE2PY64AK','rollouts-step-21.json',1,21,1.79828072799801540375e+09);
INSERT INTO "artifacts" VALUES('job_01MARY44DN8S38P9MEE2PY64AK','rollouts-step-22.json',1,22,1.79828072799801540375e+09);
INSERT INTO "artifacts" VALUES('job_01MARY44DN8S38P9MEE2PY64AK','rollouts-step-23.json',1,23,1.79828072859398865697e+09);
INSERT INTO "artifacts" VALUES('job_01MARY44DN8S38P9MEE2PY64AK','rollouts-step-24.json',1,24,1.79828072859398865697e+09);
INSERT INTO "artifacts" VALUES('job_01MARY44DN8S38P9MEE2PY64AK','replies-eval-step-24.json',1,24,1.79828072859499454505e+09);
CREATE TABLE checkpoints (
	job_id TEXT NOT NULL, 
	step BIGINT NOT NULL, 
	attempt INTEGER NOT NULL, 
	best_step BIGINT, 
	created_at DOUBLE NOT NULL, 
	CONSTRAINT pk_checkpoints PRIMARY KEY (job_id, step), 
	CONSTRAINT fk_checkpoints_job_id FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "checkpoints" VALUES('job_01MARY358DZ9QXXF5S0S22VM87',4,1,4,1.79828068880498695373e+09);
INSERT INTO "checkpoints" VALUES('job_01MARY3DCK9YY10T8V4Q6EN12D',4,1,NULL,1.7982806998760194778e+09);
INSERT INTO "checkpoints" VALUES('job_01MARY3R9MP06MG75Y9S21WBKA',4,1,4,1.79828071030098795898e+09);
INSERT INTO "checkpoints" VALUES('job_01MARY3R9MP06MG75Y9S21WBKA',5,1,4,1.79828071035900402064e+09);
INSERT INTO "checkpoints" VALUES('job_01MARY44DN8S38P9MEE2PY64AK',24,1,24,1.7982807305030107498e+09);
CREATE TABLE datasets (
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	report JSON NOT NULL, 
	key_digest TEXT, 
	created_at DOUBLE NOT NULL, 
	CONSTRAINT pk_datasets PRIMARY KEY (id)
);
INSERT INTO "datasets" VALUES('ds_01MARY33YBFYWM76SCZ37KAMPV','pairs.jsonl','{"kind": "pairs", "shape": "pairs", "origin": {"format": "jsonl", "gzip": false, "encoding": "utf-8", "delimiter": null, "sheet": null, "revision": null, "position": "line"}, "columns": {"chosen": "chosen", "rejected": "rejected", "prompt": "prompt", "margin": "margin"}, "extra_columns": ["rater"], "records": 12, "rows": 11, "skipped": 1, "skipped_by_reason": [{"count": 1, "lines": [12], "reason": "identical", "detail": "The chosen and rejected replies are the same text."}], "prompts": 11, "duplicates": {"count": 0, "lines": []}, "identical": {"count": 1, "lines": [12]}, "contradictory": {"count": 0, "lines": []}, "class_balance": null, "longer_wins": 1.0, "unpairing": null, "notes": []}',NULL,1.79828067944901275627e+09);
INSERT INTO "datasets" VALUES('ds_01MARY341KBENGNZ76GRCJEMY0','labels.csv','{"kind": "labels", "shape": "labels", "origin": {"format": "csv", "gzip": false, "encoding": "utf-8", "delimiter": ",", "sheet": null, "revision": null, "position": "line"}, "columns": {"label": "label", "completion": "completion", "prompt": "prompt"}, "extra_columns": [], "records": 25, "rows": 25, "skipped": 0, "skipped_by_reason": [], "prompts": 10, "duplicates": {"count": 0, "lines": []}, "identical": {"count": 0, "lines": []}, "contradictory": {"count": 0, "lines": []}, "class_balance": {"desirable": 10, "undesirable": 15}, "longer_wins": null, "unpairing": null, "notes": []}',NULL,1.79828067948699283598e+09);
INSERT INTO "datasets" VALUES('ds_01MARY34244X36DCPJG3XRN9Q2','prompts.txt','{"kind": "prompts", "shape": "prompts", "origin": {"format": "text", "gzip": false, "encoding": "utf-8", "delimiter": null, "sheet": null, "revision": null, "position": "line"}, "columns": {"prompt": "prompt"}, "extra_columns": [], "records": 21, "rows": 21, "skipped": 0, "skipped_by_reason": [], "prompts": 21, "duplicates": {"count": 0, "lines": []}, "identical": {"count": 0, "lines": []}, "contradictory": {"count": 0, "lines": []}, "class_balance": null, "longer_wins": null, "unpairing": null, "notes": []}',NULL,1.79828067950099420549e+09);
CREATE TABLE events (
	job_id TEXT NOT NULL, 
	id BIGINT NOT NULL, 
	attempt INTEGER NOT NULL, 
	level TEXT NOT NULL, 
	code TEXT NOT NULL, 
	message TEXT NOT NULL, 
	data JSON NOT NULL, 
	created_at DOUBLE NOT NULL, 
	CONSTRAINT pk_events PRIMARY KEY (job_id, id), 
	CONSTRAINT fk_events_job_id FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "events" VALUES('job_01MARY358DZ9QXXF5S0S22VM87',1,0,'info','queued','The job is queued.','{}',1.79828068072299504282e+09);
INSERT INTO "events" VALUES('job_01MARY358DZ9QXXF5S0S22VM87',2,1,'info','started','Attempt 1 started on trainbox.','{"worker": "worker_01MARY356D7SQRBEKEPPQTCRK1", "host": "trainbox", "pid": 12508}',1.79828068116901969904e+09);
INSERT INTO "events" VALUES('job_01MARY358DZ9QXXF5S0S22VM87',3,1,'info','model_resolved','The model is tiny/llama at commit 111111111111, with chat text of up to 96 tokens.','{"origin": "hub", "name": "tiny/llama", "revision": "1111111111111111111111111111111111111111", "trust_remote_code": false}',1.7982806879849956036e+09);
INSERT INTO "events" VALUES('job_01MARY358DZ9QXXF5S0S22VM87',4,1,'info','data_prepared','data.train: Kept 11 of 11 rows at a limit of 96 tokens. Median length 46, longest 67.','{"field": "data.train", "unit": "rows", "limit": 96, "rows": 11, "kept": 11, "dropped": 0, "identical": 0, "cut": 0, "prompts_cut": 0, "replies_cut": 0, "lengths": {"p50": 46, "p90": 47, "p99": 67, "max": 67}, "long_lines": [], "position": "line"}',1.79828068798600149156e+09);
INSERT INTO "events" VALUES('job_01MARY358DZ9QXXF5S0S22VM87',5,1,'info','data_split','Holding out 2 of 11 rows, by prompt, for evaluation.','{"train_rows": 9, "eval_rows": 2}',1.79828068798600149156e+09);
INSERT INTO "events" VALUES('job_01MARY358DZ9QXXF5S0S22VM87',6,1,'info','model_loaded','Training 7,312 of 7,312 weights in float32 on 1 × cpu.','{"trained_weights": 7312, "sharded": false}',1.7982806879890189171e+09);
INSERT INTO "events" VALUES('job_01MARY358DZ9QXXF5S0S22VM87',7,1,'info','forward_path','Running on the packed path: each shared prefix is computed once, with no padding.','{"path": "packed"}',1.79828068798998451233e+09);
INSERT INTO "events" VALUES('job_01MARY358DZ9QXXF5S0S22VM87',8,1,'warning','few_eval_prompts','The evaluation set `eval` has only 2 distinct prompts, so its figures are noisy and their interval may be too narrow. Evaluate on at least 30.','{"dataset": "eval", "prompts": 2}',1.79828068798998451233e+09);
INSERT INTO "events" VALUES('job_01MARY358DZ9QXXF5S0S22VM87',9,1,'info','checkpoint_saved','Saved a checkpoint at step 4.','{"step": 4, "best_step": 4}',1.79828068880599284168e+09);
INSERT INTO "events" VALUES('job_01MARY358DZ9QXXF5S0S22VM87',10,1,'info','published','The checkpoint of step 4 is published as full@1.','{"model": "full@1", "step": 4}',1.79828068901500415796e+09);
INSERT INTO "events" VALUES('job_01MARY358DZ9QXXF5S0S22VM87',11,1,'info','succeeded','The job succeeded, and published full@1.','{"model": "full@1", "metrics": {"train_seconds": 0.04179302699958498, "steps": 4.0, "train_loss": 0.09159883856773376, "pairs": 2.0, "accuracy": 1.0, "accuracy_low": 0.3423802239546494, "accuracy_high": 1.0, "length_baseline": 1.0, "loss": 0.007781010622597195, "score_gap": 4.853479504585266, "ece": 0.00775073871769999, "temperature": 4.418185033611906, "length_correlation": 0.9966021627683685, "prefers_longer": 1.0, "start_pairs": 2.0, "start_accuracy": 1.0, "start_accuracy_low": 0.3423802239546494, "start_accuracy_high": 1.0, "start_length_baseline": 1.0, "start_loss": 0.677246502922875, "start_score_gap": 0.03205960988998413, "start_ece": 0.4919857944521758, "start_temperature": 0.02929032781432443, "start_length_correlation": 0.9957626326009464, "start_prefers_longer": 1.0, "published_step": 4.0}}',1.7982806890170156956e+09);
INSERT INTO "events" VALUES('job_01MARY3DCK9YY10T8V4Q6EN12D',1,0,'info','queued','The job is queued.','{}',1.79828068904501795766e+09);
INSERT INTO "events" VALUES('job_01MARY3DCK9YY10T8V4Q6EN12D',2,1,'info','started','Attempt 1 started on trainbox.','{"worker": "worker_01MARY356D7SQRBEKEPPQTCRK1", "host": "trainbox", "pid": 12508}',1.79828068923600459098e+09);
INSERT INTO "events" VALUES('job_01MARY3DCK9YY10T8V4Q6EN12D',3,1,'info','model_resolved','The model is tiny/llama at commit 111111111111, with chat text of up to 96 tokens.','{"origin": "hub", "name": "tiny/llama", "revision": "1111111111111111111111111111111111111111", "trust_remote_code": false}',1.79828069710600829123e+09);
INSERT INTO "events" VALUES('job_01MARY3DCK9YY10T8V4Q6EN12D',4,1,'info','data_prepared','data.train: Kept 11 of 11 rows at a limit of 96 tokens. Median length 46, longest 67.','{"field": "data.train", "unit": "rows", "limit": 96, "rows": 11, "kept": 11, "dropped": 0, "identical": 0, "cut": 0, "prompts_cut": 0, "replies_cut": 0, "lengths": {"p50": 46, "p90": 47, "p99": 67, "max": 67}, "long_lines": [], "position": "line"}',1.79828069710701417922e+09);
INSERT INTO "events" VALUES('job_01MARY3DCK9YY10T8V4Q6EN12D',5,1,'info','model_loaded','Training 848 of 8,144 weights in float32 on 1 × cpu.','{"trained_weights": 848, "sharded": false}',1.7982806996839866638e+09);
INSERT INTO "events" VALUES('job_01MARY3DCK9YY10T8V4Q6EN12D',6,1,'info','forward_path','Running on the packed path: each shared prefix is computed once, with no padding.','{"path": "packed"}',1.7982806996839866638e+09);
INSERT INTO "events" VALUES('job_01MARY3DCK9YY10T8V4Q6EN12D',7,1,'info','checkpoint_saved','Saved a checkpoint at step 4.','{"step": 4, "best_step": null}',1.79828069988100814821e+09);
INSERT INTO "events" VALUES('job_01MARY3DCK9YY10T8V4Q6EN12D',8,1,'info','published','The checkpoint of step 4 is published as lora@1.','{"model": "lora@1", "step": 4}',1.79828070015201854701e+09);
INSERT INTO "events" VALUES('job_01MARY3DCK9YY10T8V4Q6EN12D',9,1,'info','succeeded','The job succeeded, and published lora@1.','{"model": "lora@1", "metrics": {"train_seconds": 0.09131705499976306, "steps": 4.0, "train_loss": 0.6864945888519287, "published_step": 4.0}}',1.79828070015700769426e+09);
INSERT INTO "events" VALUES('job_01MARY3R9MP06MG75Y9S21WBKA',1,0,'info','queued','The job is queued.','{}',1.79828070021900677678e+09);
INSERT INTO "events" VALUES('job_01MARY3R9MP06MG75Y9S21WBKA',2,1,'info','started','Attempt 1 started on trainbox.','{"worker": "worker_01MARY356D7SQRBEKEPPQTCRK1", "host": "trainbox", "pid": 12508}',1.79828070030100202556e+09);
INSERT INTO "events" VALUES('job_01MARY3R9MP06MG75Y9S21WBKA',3,1,'info','model_resolved','The model is tiny/llama at commit 111111111111, with chat text of up to 96 tokens.','{"origin": "hub", "name": "tiny/llama", "revision": "1111111111111111111111111111111111111111", "trust_remote_code": false}',1.79828071013699769976e+09);
INSERT INTO "events" VALUES('job_01MARY3R9MP06MG75Y9S21WBKA',4,1,'info','data_prepared','data.train: Kept 25 of 25 rows at a limit of 96 tokens. Median length 46, longest 56.','{"field": "data.train", "unit": "rows", "limit": 96, "rows": 25, "kept": 25, "dropped": 0, "identical": 0, "cut": 0, "prompts_cut": 0, "replies_cut": 0, "lengths": {"p50": 46, "p90": 55, "p99": 56, "max": 56}, "long_lines": [], "position": "line"}',1.79828071013800358775e+09);
INSERT INTO "events" VALUES('job_01MARY3R9MP06MG75Y9S21WBKA',5,1,'info','data_split','Holding out 5 of 25 rows, by prompt, for evaluation.','{"train_rows": 20, "eval_rows": 5}',1.79828071013800358775e+09);
INSERT INTO "events" VALUES('job_01MARY3R9MP06MG75Y9S21WBKA',6,1,'info','model_loaded','Training 7,296 of 7,296 weights in float32 on 1 × cpu.','{"trained_weights": 7296, "sharded": false}',1.79828071014500403407e+09);
INSERT INTO "events" VALUES('job_01MARY3R9MP06MG75Y9S21WBKA',7,1,'info','forward_path','Running on the packed path: each shared prefix is computed once, with no padding.','{"path": "packed"}',1798280710.14601);
INSERT INTO "events" VALUES('job_01MARY3R9MP06MG75Y9S21WBKA',8,1,'info','class_weights','Training on 8 desirable rows at weight 1.5 and 12 undesirable rows at weight 1.','{"desirable_rows": 8, "undesirable_rows": 12, "desirable_weight": 1.5, "undesirable_weight": 1.0}',1798280710.14601);
INSERT INTO "events" VALUES('job_01MARY3R9MP06MG75Y9S21WBKA',9,1,'info','checkpoint_saved','Saved a checkpoint at step 4.','{"step": 4, "best_step": 4}',1.79828071030199384693e+09);
INSERT INTO "events" VALUES('job_01MARY3R9MP06MG75Y9S21WBKA',10,1,'info','checkpoint_saved','Saved a checkpoint at step 5.','{"step": 5, "best_step": 4}',1798280710.36001);
INSERT INTO "events" VALUES('job_01MARY3R9MP06MG75Y9S21WBKA',11,1,'info','cancel_requested','The job was asked to save a checkpoint and stop.','{}',1.79828071038201761245e+09);
INSERT INTO "events" VALUES('job_01MARY3R9MP06MG75Y9S21WBKA',12,1,'info','cancelled','The job was cancelled. `prefloop jobs resume` continues it.','{}',1.79828071252298355101e+09);
INSERT INTO "events" VALUES('job_01MARY44DN8S38P9MEE2PY64AK',1,0,'info','queued','The job is queued.','{}',1.79828071263499259945e+09);
INSERT INTO "events" VALUES('job_01MARY44DN8S38P9MEE2PY64AK',2,1,'info','started','Attempt 1 started on trainbox.','{"worker": "worker_01MARY356D7SQRBEKEPPQTCRK1", "host": "trainbox", "pid": 12508}',1.79828071275601387027e+09);
INSERT INTO "events" VALUES('job_01MARY44DN8S38P9MEE2PY64AK',3,1,'info','pinned','Pinned rewards.0.model to full@1.','{"rewards.0.model": "full@1"}',1.79828071278498172755e+09);
INSERT INTO "events" VALUES('job_01MARY44DN8S38P9MEE2PY64AK',4,1,'info','model_resolved','The model is tiny/llama at commit 111111111111, with chat text of up to 96 tokens.','{"origin": "hub", "name": "tiny/llama", "revision": "1111111111111111111111111111111111111111", "trust_remote_code": false}',1.79828072184500098226e+09);
INSERT INTO "events" VALUES('job_01MARY44DN8S38P9MEE2PY64AK',5,1,'info','reward_pinned','rewards.0: scores come from full@1.','{"field": "rewards.0", "model": "full@1"}',1.79828072241100072863e+09);
INSERT INTO "events" VALUES('job_01MARY44DN8S38P9MEE2PY64AK',6,1,'info','data_prepared','data.train: Kept 21 of 21 prompts at a limit of 88 tokens. Median length 39, longest 39.','{"field": "data.train", "unit": "prompts", "limit": 88, "rows": 21, "kept": 21, "dropped": 0, "identical": 0, "cut": 0, "prompts_cut": 0, "replies_cut": 0, "lengths": {"p50": 39, "p90": 39, "p99": 39, "max": 39}, "long_lines": [], "position": "line"}',1.79828072241100072863e+09);
INSERT INTO "events" VALUES('job_01MARY44DN8S38P9MEE2PY64AK',7,1,'info','data_split','Holding out 4 of 21 rows, by prompt, for evaluation.','{"train_rows": 17, "eval_rows": 4}',1.79828072241200661663e+09);
INSERT INTO "events" VALUES('job_01MARY44DN8S38P9MEE2PY64AK',8,1,'info','model_loaded','Training 832 of 8,128 weights in float32 on 1 × cpu.','{"trained_weights": 832, "sharded": false}',1.79828072463400220871e+09);
INSERT INTO "events" VALUES('job_01MARY44DN8S38P9MEE2PY64AK',9,1,'info','forward_path','Running on the packed path: each shared prefix is computed once, with no padding.','{"path": "packed"}',1.79828072463500785826e+09);
INSERT INTO "events" VALUES('job_01MARY44DN8S38P9MEE2PY64AK',10,1,'info','reward_normalized','rewards.1: normalising with mean 0.625 and deviation 0.4841, from 64 replies of the starting policy.','{"field": "rewards.1", "mean": 0.625, "std": 0.4841229182759271}',1.79828072522100353243e+09);
INSERT INTO "events" VALUES('job_01MARY44DN8S38P9MEE2PY64AK',11,1,'info','cancel_requested','The job was asked to save a checkpoint and stop.','{}',1.79828072849199771879e+09);
INSERT INTO "events" VALUES('job_01MARY44DN8S38P9MEE2PY64AK',12,1,'info','checkpoint_saved','Saved a checkpoint at step 24.','{"step": 24, "best_step": 24}',1.7982807305030107498e+09);
INSERT INTO "events" VALUES('job_01MARY44DN8S38P9MEE2PY64AK',13,1,'info','cancelled','The job was cancelled. `prefloop jobs resume` continues it.','{}',1.79828073072199964518e+09);
INSERT INTO "events" VALUES('job_01MARY4P65RSYV0AG1HGRC71A2',1,0,'info','queued','The job is queued.','{}',1.79828073082298493389e+09);
CREATE TABLE jobs (
	id TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	name TEXT NOT NULL, 
	status TEXT NOT NULL, 
	spec JSON NOT NULL, 
	pins JSON, 
	priority INTEGER NOT NULL, 
	devices INTEGER NOT NULL, 
	key_digest TEXT, 
	spec_digest TEXT, 
	attempt INTEGER NOT NULL, 
	retries INTEGER NOT NULL, 
	worker_id TEXT, 
	lease_expires_at DOUBLE, 
	cancel_requested_at DOUBLE, 
	woken_at DOUBLE, 
	token_budget INTEGER, 
	run_seconds DOUBLE NOT NULL, 
	stored_reports BIGINT NOT NULL, 
	last_event BIGINT NOT NULL, 
	progress JSON, 
	trained JSON, 
	error JSON, 
	result JSON, 
	created_at DOUBLE NOT NULL, 
	started_at DOUBLE, 
	finished_at DOUBLE, 
	CONSTRAINT pk_jobs PRIMARY KEY (id)
);
INSERT INTO "jobs" VALUES('job_01MARY358DZ9QXXF5S0S22VM87','reward_model','full','succeeded','{"kind": "reward_model", "name": "full", "model": {"base": "tiny/llama", "revision": null, "tokenizer": null, "added_tokens": [], "format": "auto", "template": null, "lora": null, "train_last_layers": null, "head_init_scale": 1.0, "dtype": "auto", "quantization": null, "attention": "auto", "packing": true, "gradient_checkpointing": false, "liger": false, "trust_remote_code": false}, "data": {"eval": null, "max_length": 96, "long_rows": "truncate", "train": "ds_01MARY33YBFYWM76SCZ37KAMPV", "eval_fraction": 0.2}, "evaluation": {"max_rows": null, "max_prompts": 128, "subset_column": null, "samples": 16}, "resources": {"devices": 1, "strategy": "ddp"}, "after": [], "priority": 0, "time_limit_seconds": null, "wandb": null, "train": {"epochs": 1, "max_steps": 4, "batch_size": 4, "rows_per_prompt": 6, "token_budget": null, "learning_rate": 0.01, "schedule": "linear", "min_lr_ratio": 0.0, "warmup_steps": 0, "warmup_ratio": 0.0, "adam_betas": [0.9, 0.999], "adam_epsilon": 1e-08, "weight_decay": 0.0, "max_grad_norm": 1.0, "seed": 0, "log_every": 1, "eval_every": null, "save_every": null, "keep_checkpoints": 1, "publish": "best", "early_stopping": null}, "push_to_hub": null, "reward_model": {"margin": 0.0, "center_coef": 0.0}}','{}',0,1,'1e5941238a72b1f89a5d4cfad9164d5d37f08fab209161841ebf39bf057083d4','c400b19c9968ace9646c8cfbfed63432c08e0587d6acce7f3033ed553f62d0c3',1,0,NULL,NULL,NULL,1.798280680719012022e+09,NULL,7.79889126600028248503e+00,21,11,'{"step": 4, "total_steps": 4, "eta_seconds": 0.0, "loss": 0.09159883856773376}',NULL,NULL,'{"model": "full@1", "metrics": {"train_seconds": 0.04179302699958498, "steps": 4.0, "train_loss": 0.09159883856773376, "pairs": 2.0, "accuracy": 1.0, "accuracy_low": 0.3423802239546494, "accuracy_high": 1.0, "length_baseline": 1.0, "loss": 0.007781010622597195, "score_gap": 4.853479504585266, "ece": 0.00775073871769999, "temperature": 4.418185033611906, "length_correlation": 0.9966021627683685, "prefers_longer": 1.0, "start_pairs": 2.0, "start_accuracy": 1.0, "start_accuracy_low": 0.3423802239546494, "start_accuracy_high": 1.0, "start_length_baseline": 1.0, "start_loss": 0.677246502922875, "start_score_gap": 0.03205960988998413, "start_ece": 0.4919857944521758, "start_temperature": 0.02929032781432443, "start_length_correlation": 0.9957626326009464, "start_prefers_longer": 1.0, "published_step": 4.0}}',1.798280680719012022e+09,1.79828068116600227354e+09,1.79828068901600980761e+09);
INSERT INTO "jobs" VALUES('job_01MARY3DCK9YY10T8V4Q6EN12D','reward_model','lora','succeeded','{"kind": "reward_model", "name": "lora", "model": {"base": "tiny/llama", "revision": null, "tokenizer": null, "added_tokens": [], "format": "auto", "template": null, "lora": {"r": 2, "alpha": 4.0, "dropout": 0.0, "targets": "all-linear", "rslora": false}, "train_last_layers": null, "head_init_scale": 1.0, "dtype": "auto", "quantization": null, "attention": "auto", "packing": true, "gradient_checkpointing": false, "liger": false, "trust_remote_code": false}, "data": {"eval": null, "max_length": 96, "long_rows": "truncate", "train": "ds_01MARY33YBFYWM76SCZ37KAMPV", "eval_fraction": 0.0}, "evaluation": {"max_rows": null, "max_prompts": 128, "subset_column": null, "samples": 16}, "resources": {"devices": 1, "strategy": "ddp"}, "after": [], "priority": 0, "time_limit_seconds": null, "wandb": null, "train": {"epochs": 1, "max_steps": 4, "batch_size": 4, "rows_per_prompt": 6, "token_budget": null, "learning_rate": 0.01, "schedule": "linear", "min_lr_ratio": 0.0, "warmup_steps": 0, "warmup_ratio": 0.0, "adam_betas": [0.9, 0.999], "adam_epsilon": 1e-08, "weight_decay": 0.0, "max_grad_norm": 1.0, "seed": 0, "log_every": 1, "eval_every": null, "save_every": null, "keep_checkpoints": 1, "publish": "best", "early_stopping": null}, "push_to_hub": null, "reward_model": {"margin": 0.0, "center_coef": 0.0}}','{}',0,1,'513a7768777572ee4836e3c13975a149196ea13e7c727be25e9f0254cf4b635e','424e8582df3f2e9b8db2d287c234b8271fc34879707245fb1fd12836fbca7abc',1,0,NULL,NULL,NULL,1.79828068904300642015e+09,NULL,1.08428380229997856076e+01,14,9,'{"step": 4, "total_steps": 4, "eta_seconds": 0.0, "loss": 0.6864945888519287}',NULL,NULL,'{"model": "lora@1", "metrics": {"train_seconds": 0.09131705499976306, "steps": 4.0, "train_loss": 0.6864945888519287, "published_step": 4.0}}',1.79828068904300642015e+09,1.79828068923600459098e+09,1.79828070015201854701e+09);
INSERT INTO "jobs" VALUES('job_01MARY3R9MP06MG75Y9S21WBKA','kto','kto','cancelled','{"kind": "kto", "name": "kto", "model": {"base": "tiny/llama", "revision": null, "tokenizer": null, "added_tokens": [], "format": "auto", "template": null, "lora": null, "train_last_layers": null, "head_init_scale": 1.0, "dtype": "auto", "quantization": null, "attention": "auto", "packing": true, "gradient_checkpointing": false, "liger": false, "trust_remote_code": false}, "data": {"eval": null, "max_length": 96, "long_rows": "truncate", "train": "ds_01MARY341KBENGNZ76GRCJEMY0", "eval_fraction": 0.2}, "evaluation": {"max_rows": null, "max_prompts": 128, "subset_column": null, "samples": 2}, "resources": {"devices": 1, "strategy": "ddp"}, "after": [], "priority": 0, "time_limit_seconds": null, "wandb": null, "train": {"epochs": 1, "max_steps": 12, "batch_size": 6, "rows_per_prompt": 4, "token_budget": null, "learning_rate": 0.003, "schedule": "linear", "min_lr_ratio": 0.0, "warmup_steps": 0, "warmup_ratio": 0.0, "adam_betas": [0.9, 0.999], "adam_epsilon": 1e-05, "weight_decay": 0.0, "max_grad_norm": 1.0, "seed": 0, "log_every": 1, "eval_every": 4, "save_every": 5, "keep_checkpoints": 1, "publish": "best", "early_stopping": null}, "push_to_hub": null, "kto": {"beta": 0.1, "desirable_weight": null, "undesirable_weight": null}, "judge": null, "generation": {"max_new_tokens": 8, "max_prompt_length": null, "temperature": 1.0, "system_prompt": null}}','{}',0,1,'9dffb537145afb5fafaa900ed7dbb7906dbc7d45ae4db476b705a4297df3ca31','18741e0fdf71f029ee41db4b98a9bb7cd72beb00001935fc40e835ac03c20014',1,0,NULL,NULL,NULL,1.79828070021699523923e+09,NULL,1.22127401070001724288e+01,23,12,'{"step": 5, "total_steps": 12, "eta_seconds": 0.24933111999889662, "loss": 0.4711734354496002}',NULL,NULL,NULL,1.79828070021699523923e+09,1.79828070029899024962e+09,1.79828071252201795579e+09);
INSERT INTO "jobs" VALUES('job_01MARY44DN8S38P9MEE2PY64AK','ppo','ppo','cancelled','{"kind": "ppo", "name": "ppo", "model": {"base": "tiny/llama", "revision": null, "tokenizer": null, "added_tokens": [], "format": "auto", "template": null, "lora": {"r": 2, "alpha": 4.0, "dropout": 0.0, "targets": "all-linear", "rslora": false}, "train_last_layers": null, "head_init_scale": 1.0, "dtype": "auto", "quantization": null, "attention": "auto", "packing": true, "gradient_checkpointing": false, "liger": false, "trust_remote_code": false}, "data": {"eval": null, "max_length": 96, "long_rows": "truncate", "train": "ds_01MARY34244X36DCPJG3XRN9Q2", "eval_fraction": 0.2}, "evaluation": {"max_rows": null, "max_prompts": 128, "subset_column": null, "samples": 2}, "resources": {"devices": 1, "strategy": "ddp"}, "after": [], "priority": 0, "time_limit_seconds": null, "wandb": null, "train": {"epochs": 1, "max_steps": 26, "batch_size": 16, "rows_per_prompt": 4, "token_budget": null, "learning_rate": 0.003, "schedule": "constant", "min_lr_ratio": 0.0, "warmup_steps": 0, "warmup_ratio": 0.0, "adam_betas": [0.999, 0.999], "adam_epsilon": 1e-08, "weight_decay": 0.0, "max_grad_norm": 1.0, "seed": 0, "log_every": 1, "eval_every": 24, "save_every": 24, "keep_checkpoints": 1, "publish": "last", "early_stopping": null}, "push_to_hub": null, "rewards": [{"model": "full", "rule": null, "url": null, "name": "full", "weight": 1.0, "normalize": false, "label": null, "input": "pair", "target_length": null, "pattern": null, "column": null, "match": "exact", "wait_seconds": 900.0}, {"model": null, "rule": "regex", "url": null, "name": "regex", "weight": 1.0, "normalize": true, "label": null, "input": null, "target_length": null, "pattern": "[a-z]", "column": null, "match": "exact", "wait_seconds": 900.0}], "combine": "sum", "judge": null, "generation": {"max_new_tokens": 8, "max_prompt_length": null, "temperature": 1.0, "system_prompt": null}, "ppo": {"normalize_scores": true, "score_clip": null, "missing_eos_penalty": 1.0, "kl_coef": 0.05, "kl_target": 6.0, "kl_horizon": 64, "kl_limit": null, "gamma": 1.0, "gae_lambda": 0.95, "whiten_advantages": true, "epochs": 1, "minibatch_size": 16, "clip_range": 0.2, "value_clip_range": 0.2, "value_coef": 0.1, "entropy_coef": 0.0, "update_kl_limit": null, "critic": null, "critic_learning_rate": 0.003, "critic_warmup_steps": 0}}','{"rewards.0.model": "full@1"}',0,1,'213a5f7e7e2ff75055d9d5b911b095cbb641a80b19621a1cab21c60b1b68609d','f66479af08b8147c66fcfc721e9aec660c5d7060807126bc56e3c2c67f6c8f58',1,0,NULL,NULL,NULL,1.79828071263000369072e+09,NULL,1.79477031209999040584e+01,85,13,'{"step": 24, "total_steps": 26, "eta_seconds": 0.3989303998332237, "loss": 0.03416243940591812}',NULL,NULL,NULL,1.79828071263000369072e+09,1.79828071275601387027e+09,1.79828073072199964518e+09);
INSERT INTO "jobs" VALUES('job_01MARY4P65RSYV0AG1HGRC71A2','reward_model','full','queued','{"kind": "reward_model", "name": "full", "model": {"base": "lora", "revision": null, "tokenizer": null, "added_tokens": [], "format": "auto", "template": null, "lora": null, "train_last_layers": null, "head_init_scale": 1.0, "dtype": "auto", "quantization": null, "attention": "auto", "packing": true, "gradient_checkpointing": false, "liger": false, "trust_remote_code": false}, "data": {"eval": null, "max_length": 96, "long_rows": "truncate", "train": "ds_01MARY33YBFYWM76SCZ37KAMPV", "eval_fraction": 0.2}, "evaluation": {"max_rows": null, "max_prompts": 128, "subset_column": null, "samples": 16}, "resources": {"devices": 1, "strategy": "ddp"}, "after": [], "priority": 0, "time_limit_seconds": null, "wandb": null, "train": {"epochs": 1, "max_steps": 4, "batch_size": 4, "rows_per_prompt": 6, "token_budget": null, "learning_rate": 0.01, "schedule": "linear", "min_lr_ratio": 0.0, "warmup_steps": 0, "warmup_ratio": 0.0, "adam_betas": [0.9, 0.999], "adam_epsilon": 1e-08, "weight_decay": 0.0, "max_grad_norm": 1.0, "seed": 0, "log_every": 1, "eval_every": null, "save_every": null, "keep_checkpoints": 1, "publish": "best", "early_stopping": null}, "push_to_hub": null, "reward_model": {"margin": 0.0, "center_coef": 0.0}}',NULL,0,1,'2c0a83f10ab5ec53eb77b5aafdcaf5b8d4abe3e3b8cccdf9edf563d315dd4738','ec7caf8644f66bfb9a22c4ed2136963ba92a6b49f89ac1dbba6f2f99a6979b37',0,0,NULL,NULL,NULL,1.79828073082101345058e+09,NULL,0.0,0,1,NULL,NULL,NULL,NULL,1.79828073082101345058e+09,NULL,NULL);
CREATE TABLE metric_points (
	series_id INTEGER NOT NULL, 
	position BIGINT NOT NULL, 
	step BIGINT NOT NULL, 
	value DOUBLE NOT NULL, 
	CONSTRAINT pk_metric_points PRIMARY KEY (series_id, position), 
	CONSTRAINT fk_metric_points_series_id FOREIGN KEY(series_id) REFERENCES metric_series (id) ON DELETE CASCADE
)
 WITHOUT ROWID

;
INSERT INTO "metric_points" VALUES(1,0,0,2.0);
INSERT INTO "metric_points" VALUES(1,1,4,2.0);
INSERT INTO "metric_points" VALUES(2,0,0,1.0);
INSERT INTO "metric_points" VALUES(2,1,4,1.0);
INSERT INTO "metric_points" VALUES(3,0,0,3.42380223954649398621e-01);
INSERT INTO "metric_points" VALUES(3,1,4,3.42380223954649398621e-01);
INSERT INTO "metric_points" VALUES(4,0,0,1.0);
INSERT INTO "metric_points" VALUES(4,1,4,1.0);
INSERT INTO "metric_points" VALUES(5,0,0,1.0);
INSERT INTO "metric_points" VALUES(5,1,4,1.0);
INSERT INTO "metric_points" VALUES(6,0,0,0.677246502922875);
INSERT INTO "metric_points" VALUES(6,1,4,7.781010622597194816e-03);
INSERT INTO "metric_points" VALUES(7,0,0,3.20596098899841308593e-02);
INSERT INTO "metric_points" VALUES(7,1,4,4.85347950458526611328e+00);
INSERT INTO "metric_points" VALUES(8,0,0,4.91985794452175773106e-01);
INSERT INTO "metric_points" VALUES(8,1,4,0.00775073871769999);
INSERT INTO "metric_points" VALUES(9,0,0,2.92903278143244287512e-02);
INSERT INTO "metric_points" VALUES(9,1,4,4.41818503361190639822e+00);
INSERT INTO "metric_points" VALUES(10,0,0,9.95762632600946440142e-01);
INSERT INTO "metric_points" VALUES(10,1,4,9.96602162768368549095e-01);
INSERT INTO "metric_points" VALUES(11,0,0,1.0);
INSERT INTO "metric_points" VALUES(11,1,4,1.0);
INSERT INTO "metric_points" VALUES(12,0,1,6.782989501953125e-01);
INSERT INTO "metric_points" VALUES(12,1,2,4.6210956573486328125e-01);
INSERT INTO "metric_points" VALUES(12,2,3,6.97010636329650878906e-01);
INSERT INTO "metric_points" VALUES(12,3,4,9.15988385677337646484e-02);
INSERT INTO "metric_points" VALUES(13,0,1,1.0);
INSERT INTO "metric_points" VALUES(13,1,2,1.0);
INSERT INTO "metric_points" VALUES(13,2,3,1.0);
INSERT INTO "metric_points" VALUES(13,3,4,1.0);
INSERT INTO "metric_points" VALUES(14,0,1,2.99372524023056030273e-02);
INSERT INTO "metric_points" VALUES(14,1,2,0.532871663570404);
INSERT INTO "metric_points" VALUES(14,2,3,4.92287993431091308593e-01);
INSERT INTO "metric_points" VALUES(14,3,4,3.28910160064697265625e+00);
INSERT INTO "metric_points" VALUES(15,0,1,-8.9016628265380859375e-01);
INSERT INTO "metric_points" VALUES(15,1,2,-1.1716810464859008789e+00);
INSERT INTO "metric_points" VALUES(15,2,3,-2.23603105545043945312e+00);
INSERT INTO "metric_points" VALUES(15,3,4,-1.08058750629425048828e+00);
INSERT INTO "metric_points" VALUES(16,0,1,4.56505358219146728515e-01);
INSERT INTO "metric_points" VALUES(16,1,2,1.56888353824615478515e+00);
INSERT INTO "metric_points" VALUES(16,2,3,4.375553131103515625e+00);
INSERT INTO "metric_points" VALUES(16,3,4,1.56017720699310302734e+00);
INSERT INTO "metric_points" VALUES(17,0,1,0.01);
INSERT INTO "metric_points" VALUES(17,1,2,0.0075);
INSERT INTO "metric_points" VALUES(17,2,3,0.005);
INSERT INTO "metric_points" VALUES(17,3,4,0.0025);
INSERT INTO "metric_points" VALUES(18,0,1,3.33333333333333314829e-01);
INSERT INTO "metric_points" VALUES(18,1,2,6.66666666666666629659e-01);
INSERT INTO "metric_points" VALUES(18,2,3,1.0);
INSERT INTO "metric_points" VALUES(18,3,4,1.33333333333333325931e+00);
INSERT INTO "metric_points" VALUES(19,0,1,7.49648272991180419921e-01);
INSERT INTO "metric_points" VALUES(19,1,2,6.55206203460693359375e-01);
INSERT INTO "metric_points" VALUES(19,2,3,6.27864956855773925781e-01);
INSERT INTO "metric_points" VALUES(19,3,4,6.86494588851928710937e-01);
INSERT INTO "metric_points" VALUES(20,0,1,1.0);
INSERT INTO "metric_points" VALUES(20,1,2,1.0);
INSERT INTO "metric_points" VALUES(20,2,3,1.0);
INSERT INTO "metric_points" VALUES(20,3,4,1.0);
INSERT INTO "metric_points" VALUES(21,0,1,2.73447781801223754882e-02);
INSERT INTO "metric_points" VALUES(21,1,2,7.73892998695373535156e-02);
INSERT INTO "metric_points" VALUES(21,2,3,1.35172605514526367187e-01);
INSERT INTO "metric_points" VALUES(21,3,4,1.55843168497085571289e-01);
INSERT INTO "metric_points" VALUES(22,0,1,-8.87409746646881103515e-01);
INSERT INTO "metric_points" VALUES(22,1,2,-0.991707980632782);
INSERT INTO "metric_points" VALUES(22,2,3,-1.10050308704376220703e+00);
INSERT INTO "metric_points" VALUES(22,3,4,-1.17583823204040527343e+00);
INSERT INTO "metric_points" VALUES(23,0,1,1.7775230109691619873e-01);
INSERT INTO "metric_points" VALUES(23,1,2,2.37735688686370849609e-01);
INSERT INTO "metric_points" VALUES(23,2,3,3.21154236793518066406e-01);
INSERT INTO "metric_points" VALUES(23,3,4,3.34597408771514892578e-01);
INSERT INTO "metric_points" VALUES(24,0,1,0.01);
INSERT INTO "metric_points" VALUES(24,1,2,0.0075);
INSERT INTO "metric_points" VALUES(24,2,3,0.005);
INSERT INTO "metric_points" VALUES(24,3,4,0.0025);
INSERT INTO "metric_points" VALUES(25,0,1,3.33333333333333314829e-01);
INSERT INTO "metric_points" VALUES(25,1,2,6.66666666666666629659e-01);
INSERT INTO "metric_points" VALUES(25,2,3,1.0);
INSERT INTO "metric_points" VALUES(25,3,4,1.33333333333333325931e+00);
INSERT INTO "metric_points" VALUES(26,0,0,6.00000023841857910156e-01);
INSERT INTO "metric_points" VALUES(26,1,4,4.80426132678985595703e-01);
INSERT INTO "metric_points" VALUES(27,0,0,0.0);
INSERT INTO "metric_points" VALUES(27,1,4,2.57442164421081542968e+00);
INSERT INTO "metric_points" VALUES(28,0,0,0.0);
INSERT INTO "metric_points" VALUES(28,1,4,2.57442164421081542968e+00);
INSERT INTO "metric_points" VALUES(29,0,0,0.0);
INSERT INTO "metric_points" VALUES(29,1,4,7.44993984699249267578e-01);
INSERT INTO "metric_points" VALUES(30,0,0,0.0);
INSERT INTO "metric_points" VALUES(30,1,4,-6.43475875258445739746e-02);
INSERT INTO "metric_points" VALUES(31,0,0,0.0);
INSERT INTO "metric_points" VALUES(31,1,4,0.809341549873352);
INSERT INTO "metric_points" VALUES(32,0,0,-1.06266456604003906244e+02);
INSERT INTO "metric_points" VALUES(32,1,4,-9.88165130615234374965e+01);
INSERT INTO "metric_points" VALUES(33,0,0,-37.9209098815918);
INSERT INTO "metric_points" VALUES(33,1,4,-3.8564388275146484375e+01);
INSERT INTO "metric_points" VALUES(34,0,0,0.5);
INSERT INTO "metric_points" VALUES(34,1,4,1.0);
INSERT INTO "metric_points" VALUES(35,0,0,0.0);
INSERT INTO "metric_points" VALUES(35,1,4,4.10313367843627929687e-01);
INSERT INTO "metric_points" VALUES(36,0,0,8.0);
INSERT INTO "metric_points" VALUES(36,1,4,8.0);
INSERT INTO "metric_points" VALUES(37,0,0,0.0);
INSERT INTO "metric_points" VALUES(37,1,4,0.0);
INSERT INTO "metric_points" VALUES(38,0,1,5.83333313465118408203e-01);
INSERT INTO "metric_points" VALUES(38,1,2,5.42091786861419677734e-01);
INSERT INTO "metric_points" VALUES(38,2,3,5.4241275787353515625e-01);
INSERT INTO "metric_points" VALUES(38,3,4,5.09992063045501708984e-01);
INSERT INTO "metric_points" VALUES(38,4,5,4.71173435449600219726e-01);
INSERT INTO "metric_points" VALUES(39,0,1,0.0);
INSERT INTO "metric_points" VALUES(39,1,2,4.76792961359024047851e-01);
INSERT INTO "metric_points" VALUES(39,2,3,9.08274352550506591796e-01);
INSERT INTO "metric_points" VALUES(39,3,4,-0.7618408203125);
INSERT INTO "metric_points" VALUES(39,4,5,2.15289616584777832031e+00);
INSERT INTO "metric_points" VALUES(40,0,1,0.0);
INSERT INTO "metric_points" VALUES(40,1,2,4.76792961359024047851e-01);
INSERT INTO "metric_points" VALUES(40,2,3,9.08274352550506591796e-01);
INSERT INTO "metric_points" VALUES(40,3,4,0.0);
INSERT INTO "metric_points" VALUES(40,4,5,2.15289616584777832031e+00);
INSERT INTO "metric_points" VALUES(41,0,1,0.0);
INSERT INTO "metric_points" VALUES(41,1,2,2.4710845947265625e-01);
INSERT INTO "metric_points" VALUES(41,2,3,4.20033246278762817382e-01);
INSERT INTO "metric_points" VALUES(41,3,4,0.578198254108429);
INSERT INTO "metric_points" VALUES(41,4,5,7.48633205890655517578e-01);
INSERT INTO "metric_points" VALUES(42,0,1,0.0);
INSERT INTO "metric_points" VALUES(42,1,2,-5.07741458714008331298e-02);
INSERT INTO "metric_points" VALUES(42,2,3,-8.09394791722297668457e-02);
INSERT INTO "metric_points" VALUES(42,3,4,-7.61840865015983581542e-02);
INSERT INTO "metric_points" VALUES(42,4,5,-6.8794161081314086914e-02);
INSERT INTO "metric_points" VALUES(43,0,1,0.0);
INSERT INTO "metric_points" VALUES(43,1,2,0.297882616519928);
INSERT INTO "metric_points" VALUES(43,2,3,5.00972747802734375e-01);
INSERT INTO "metric_points" VALUES(43,3,4,6.54382348060607910156e-01);
INSERT INTO "metric_points" VALUES(43,4,5,0.817427396774292);
INSERT INTO "metric_points" VALUES(44,0,1,-1.05730590820312500002e+02);
INSERT INTO "metric_points" VALUES(44,1,2,-103.67138671875);
INSERT INTO "metric_points" VALUES(44,2,3,-103.7900390625);
INSERT INTO "metric_points" VALUES(44,3,4,-9.96296768188476562517e+01);
INSERT INTO "metric_points" VALUES(44,4,5,-9.83809509277343749965e+01);
INSERT INTO "metric_points" VALUES(45,0,1,-3.53424720764160156245e+01);
INSERT INTO "metric_points" VALUES(45,1,2,-4.316471099853515625e+01);
INSERT INTO "metric_points" VALUES(45,2,3,-38.6443977355957);
INSERT INTO "metric_points" VALUES(45,3,4,-2.87191982269287109375e+01);
INSERT INTO "metric_points" VALUES(45,4,5,-3.60523719787597656254e+01);
INSERT INTO "metric_points" VALUES(46,0,1,0.5);
INSERT INTO "metric_points" VALUES(46,1,2,1.0);
INSERT INTO "metric_points" VALUES(46,2,3,1.0);
INSERT INTO "metric_points" VALUES(46,3,4,1.0);
INSERT INTO "metric_points" VALUES(46,4,5,1.0);
INSERT INTO "metric_points" VALUES(47,0,1,5.00910997390747070312e-01);
INSERT INTO "metric_points" VALUES(47,1,2,4.28463608026504516601e-01);
INSERT INTO "metric_points" VALUES(47,2,3,5.58358550071716308593e-01);
INSERT INTO "metric_points" VALUES(47,3,4,0.491291344165802);
INSERT INTO "metric_points" VALUES(47,4,5,3.20163816213607788085e-01);
INSERT INTO "metric_points" VALUES(48,0,1,0.003);
INSERT INTO "metric_points" VALUES(48,1,2,0.00275);
INSERT INTO "metric_points" VALUES(48,2,3,0.0025);
INSERT INTO "metric_points" VALUES(48,3,4,2.25000000000000026367e-03);
INSERT INTO "metric_points" VALUES(48,4,5,2.00000000000000047531e-03);
INSERT INTO "metric_points" VALUES(49,0,1,0.25);
INSERT INTO "metric_points" VALUES(49,1,2,0.5);
INSERT INTO "metric_points" VALUES(49,2,3,0.75);
INSERT INTO "metric_points" VALUES(49,3,4,1.0);
INSERT INTO "metric_points" VALUES(49,4,5,1.25);
INSERT INTO "metric_points" VALUES(50,0,0,0.0);
INSERT INTO "metric_points" VALUES(50,1,24,2.12009787559509277343e-01);
INSERT INTO "metric_points" VALUES(51,0,0,8.0);
INSERT INTO "metric_points" VALUES(51,1,24,8.0);
INSERT INTO "metric_points" VALUES(52,0,0,0.0);
INSERT INTO "metric_points" VALUES(52,1,24,0.0);
INSERT INTO "metric_points" VALUES(53,0,0,-2.53614050941139);
INSERT INTO "metric_points" VALUES(53,1,24,-2.53614050941139);
INSERT INTO "metric_points" VALUES(54,0,0,0.5);
INSERT INTO "metric_points" VALUES(54,1,24,0.5);
INSERT INTO "metric_points" VALUES(55,0,0,-1.76154384016990661621e+00);
INSERT INTO "metric_points" VALUES(55,1,24,-1.76154384016990661621e+00);
INSERT INTO "metric_points" VALUES(56,0,0,-7.74596669241483404277e-01);
INSERT INTO "metric_points" VALUES(56,1,24,-7.74596669241483404277e-01);
INSERT INTO "metric_points" VALUES(57,0,1,-1.39207647104571430318e+00);
INSERT INTO "metric_points" VALUES(57,1,2,-1.95559331906581812532e+00);
INSERT INTO "metric_points" VALUES(57,2,3,-2.11262725557376773721e+00);
INSERT INTO "metric_points" VALUES(57,3,4,-1.69514580684160254264e+00);
INSERT INTO "metric_points" VALUES(57,4,5,-1.47355479242657683158e+00);
INSERT INTO "metric_points" VALUES(57,5,6,-1.7847301561088375621e+00);
INSERT INTO "metric_points" VALUES(57,6,7,-2.01958181095863276155e+00);
INSERT INTO "metric_points" VALUES(57,7,8,-2.04037553095057422325e+00);
INSERT INTO "metric_points" VALUES(57,8,9,-1.86266075074672698974e+00);
INSERT INTO "metric_points" VALUES(57,9,10,-1.46695786450813359103e+00);
INSERT INTO "metric_points" VALUES(57,10,11,-2.05167590213562);
INSERT INTO "metric_points" VALUES(57,11,12,-1.76165258271242075593e+00);
INSERT INTO "metric_points" VALUES(57,12,13,-2.06619272776677931346e+00);
INSERT INTO "metric_points" VALUES(57,13,14,-1.70573310290287083468e+00);
INSERT INTO "metric_points" VALUES(57,14,15,-1.78641745952511721284e+00);
INSERT INTO "metric_points" VALUES(57,15,16,-2.00105200094724589021e+00);
INSERT INTO "metric_points" VALUES(57,16,17,-1.7529042983279135015e+00);
INSERT INTO "metric_points" VALUES(57,17,18,-1.75838741660118080822e+00);
INSERT INTO "metric_points" VALUES(57,18,19,-2.01604944226885729463e+00);
INSERT INTO "metric_points" VALUES(57,19,20,-2.20092288668443591959e+00);
INSERT INTO "metric_points" VALUES(57,20,21,-1.5708520151674747467e+00);
INSERT INTO "metric_points" VALUES(57,21,22,-1.22333348760028970403e+00);
INSERT INTO "metric_points" VALUES(57,22,23,-1.68299222605680509623e+00);
INSERT INTO "metric_points" VALUES(57,23,24,-1.88976034390186331535e+00);
INSERT INTO "metric_points" VALUES(58,0,1,1.11896102742941883079e+00);
INSERT INTO "metric_points" VALUES(58,1,2,1.34699386364456885623e+00);
INSERT INTO "metric_points" VALUES(58,2,3,9.13854990145736234552e-01);
INSERT INTO "metric_points" VALUES(58,3,4,1.05290942841821189013e+00);
INSERT INTO "metric_points" VALUES(58,4,5,1.21007310988691019204e+00);
INSERT INTO "metric_points" VALUES(58,5,6,1.14391482877712657995e+00);
INSERT INTO "metric_points" VALUES(58,6,7,1.13244328709984576342e+00);
INSERT INTO "metric_points" VALUES(58,7,8,9.37829341297632512741e-01);
INSERT INTO "metric_points" VALUES(58,8,9,1.13994382562534823932e+00);
INSERT INTO "metric_points" VALUES(58,9,10,1.16509837999828080867e+00);
INSERT INTO "metric_points" VALUES(58,10,11,1.1745134020651109008e+00);
INSERT INTO "metric_points" VALUES(58,11,12,1.26409217760445935496e+00);
INSERT INTO "metric_points" VALUES(58,12,13,1.35264623452253851532e+00);
INSERT INTO "metric_points" VALUES(58,13,14,1.03290086904681310819e+00);
INSERT INTO "metric_points" VALUES(58,14,15,1.40792375108265255256e+00);
INSERT INTO "metric_points" VALUES(58,15,16,9.104738900433172466e-01);
INSERT INTO "metric_points" VALUES(58,16,17,1.07557661189335518336e+00);
INSERT INTO "metric_points" VALUES(58,17,18,1.24804884341187749541e+00);
INSERT INTO "metric_points" VALUES(58,18,19,8.82205861150761383449e-01);
INSERT INTO "metric_points" VALUES(58,19,20,1.08528186244567370621e+00);
INSERT INTO "metric_points" VALUES(58,20,21,1.22550986521758620284e+00);
INSERT INTO "metric_points" VALUES(58,21,22,0.973827488359331);
INSERT INTO "metric_points" VALUES(58,22,23,1.32284528157430614214e+00);
INSERT INTO "metric_points" VALUES(58,23,24,9.92042375718732882816e-01);
INSERT INTO "metric_points" VALUES(59,0,1,1.78813934326171875e-07);
INSERT INTO "metric_points" VALUES(59,1,2,1.1602789163589477539e-03);
INSERT INTO "metric_points" VALUES(59,2,3,6.59126043319702148437e-03);
INSERT INTO "metric_points" VALUES(59,3,4,-3.2784938812255859375e-02);
INSERT INTO "metric_points" VALUES(59,4,5,4.35531139373779296875e-04);
INSERT INTO "metric_points" VALUES(59,5,6,2.31101810932159423828e-02);
INSERT INTO "metric_points" VALUES(59,6,7,1.27211809158325195312e-02);
INSERT INTO "metric_points" VALUES(59,7,8,-1.09556317329406738281e-02);
INSERT INTO "metric_points" VALUES(59,8,9,-1.001739501953125e-02);
INSERT INTO "metric_points" VALUES(59,9,10,-4.23481762409210205078e-02);
INSERT INTO "metric_points" VALUES(59,10,11,2.61303782463073730468e-03);
INSERT INTO "metric_points" VALUES(59,11,12,-1.36509239673614501953e-02);
INSERT INTO "metric_points" VALUES(59,12,13,7.65126943588256835937e-03);
INSERT INTO "metric_points" VALUES(59,13,14,3.51078808307647705078e-02);
INSERT INTO "metric_points" VALUES(59,14,15,1.02538883686065673828e-01);
INSERT INTO "metric_points" VALUES(59,15,16,3.32068800926208496093e-02);
INSERT INTO "metric_points" VALUES(59,16,17,-1.07182860374450683593e-02);
INSERT INTO "metric_points" VALUES(59,17,18,4.16132509708404541015e-02);
INSERT INTO "metric_points" VALUES(59,18,19,8.06422829627990722656e-02);
INSERT INTO "metric_points" VALUES(59,19,20,1.08538866043090820312e-02);
INSERT INTO "metric_points" VALUES(59,20,21,5.46328127384185791015e-02);
INSERT INTO "metric_points" VALUES(59,21,22,7.97198712825775146484e-02);
INSERT INTO "metric_points" VALUES(59,22,23,0.0447579026222229);
INSERT INTO "metric_points" VALUES(59,23,24,5.67058920860290527343e-02);
INSERT INTO "metric_points" VALUES(60,0,1,5.47574329376220703125e+00);
INSERT INTO "metric_points" VALUES(60,1,2,5.475154876708984375e+00);
INSERT INTO "metric_points" VALUES(60,2,3,5.475490570068359375e+00);
INSERT INTO "metric_points" VALUES(60,3,4,5.47454309463501);
INSERT INTO "metric_points" VALUES(60,4,5,5.4752140045166015625e+00);
INSERT INTO "metric_points" VALUES(60,5,6,5.474422454833984375e+00);
INSERT INTO "metric_points" VALUES(60,6,7,5.4754619598388671875e+00);
INSERT INTO "metric_points" VALUES(60,7,8,5.47542858123779296875e+00);
INSERT INTO "metric_points" VALUES(60,8,9,5.47573757171630859375e+00);
INSERT INTO "metric_points" VALUES(60,9,10,5.47611236572265625e+00);
INSERT INTO "metric_points" VALUES(60,10,11,5.4747867584228515625e+00);
INSERT INTO "metric_points" VALUES(60,11,12,5.47532176971435546875e+00);
INSERT INTO "metric_points" VALUES(60,12,13,5.47507333755493164062e+00);
INSERT INTO "metric_points" VALUES(60,13,14,5.47540330886840820312e+00);
INSERT INTO "metric_points" VALUES(60,14,15,5.47523450851440429687e+00);
INSERT INTO "metric_points" VALUES(60,15,16,5.47530508041381835937e+00);
INSERT INTO "metric_points" VALUES(60,16,17,5.47569179534912109375e+00);
INSERT INTO "metric_points" VALUES(60,17,18,5.4745311737060546875e+00);
INSERT INTO "metric_points" VALUES(60,18,19,5.47546625137329101562e+00);
INSERT INTO "metric_points" VALUES(60,19,20,5.47470426559448242187e+00);
INSERT INTO "metric_points" VALUES(60,20,21,5.47518444061279296875e+00);
INSERT INTO "metric_points" VALUES(60,21,22,5.47465848922729492187e+00);
INSERT INTO "metric_points" VALUES(60,22,23,5.47499847412109375e+00);
INSERT INTO "metric_points" VALUES(60,23,24,5.47400522232055664062e+00);
INSERT INTO "metric_points" VALUES(61,0,1,0.0);
INSERT INTO "metric_points" VALUES(61,1,2,0.0);
INSERT INTO "metric_points" VALUES(61,2,3,0.0);
INSERT INTO "metric_points" VALUES(61,3,4,0.0);
INSERT INTO "metric_points" VALUES(61,4,5,0.0);
INSERT INTO "metric_points" VALUES(61,5,6,0.0);
INSERT INTO "metric_points" VALUES(61,6,7,0.0);
INSERT INTO "metric_points" VALUES(61,7,8,0.0);
INSERT INTO "metric_points" VALUES(61,8,9,0.0);
INSERT INTO "metric_points" VALUES(61,9,10,0.0);
INSERT INTO "metric_points" VALUES(61,10,11,0.0);
INSERT INTO "metric_points" VALUES(61,11,12,0.0);
INSERT INTO "metric_points" VALUES(61,12,13,0.0);
INSERT INTO "metric_points" VALUES(61,13,14,0.0);
INSERT INTO "metric_points" VALUES(61,14,15,0.0);
INSERT INTO "metric_points" VALUES(61,15,16,0.0);
INSERT INTO "metric_points" VALUES(61,16,17,0.0);
INSERT INTO "metric_points" VALUES(61,17,18,0.0);
INSERT INTO "metric_points" VALUES(61,18,19,0.0);
INSERT INTO "metric_points" VALUES(61,19,20,0.0);
INSERT INTO "metric_points" VALUES(61,20,21,0.0);
INSERT INTO "metric_points" VALUES(61,21,22,0.0);
INSERT INTO "metric_points" VALUES(61,22,23,0.0);
INSERT INTO "metric_points" VALUES(61,23,24,0.0);
INSERT INTO "metric_points" VALUES(62,0,1,-1.65027536079287528991e+00);
INSERT INTO "metric_points" VALUES(62,1,2,-1.826493874192237854e+00);
INSERT INTO "metric_points" VALUES(62,2,3,-1.85442836582660675048e+00);
INSERT INTO "metric_points" VALUES(62,3,4,-1.82424525171518325805e+00);
INSERT INTO "metric_points" VALUES(62,4,5,-1.60265423730015754699e+00);
INSERT INTO "metric_points" VALUES(62,5,6,-2.04292904585599899291e+00);
INSERT INTO "metric_points" VALUES(62,6,7,-1.89048236608505249023e+00);
INSERT INTO "metric_points" VALUES(62,7,8,-1.65307719632983207702e+00);
INSERT INTO "metric_points" VALUES(62,8,9,-1.86266075074672698974e+00);
INSERT INTO "metric_points" VALUES(62,9,10,-1.7251567542552947998e+00);
INSERT INTO "metric_points" VALUES(62,10,11,-1.92257645726203918457e+00);
INSERT INTO "metric_points" VALUES(62,11,12,-1.63255313783884048461e+00);
INSERT INTO "metric_points" VALUES(62,12,13,-1.67889439314603805541e+00);
INSERT INTO "metric_points" VALUES(62,13,14,-1.96393199265003204345e+00);
INSERT INTO "metric_points" VALUES(62,14,15,-1.65731801465153694152e+00);
INSERT INTO "metric_points" VALUES(62,15,16,-1.87195255607366561889e+00);
INSERT INTO "metric_points" VALUES(62,16,17,-1.88200374320149421691e+00);
INSERT INTO "metric_points" VALUES(62,17,18,-1.75838741660118103027e+00);
INSERT INTO "metric_points" VALUES(62,18,19,-1.88694999739527702331e+00);
INSERT INTO "metric_points" VALUES(62,19,20,-1.94272399693727493286e+00);
INSERT INTO "metric_points" VALUES(62,20,21,-1.5708520151674747467e+00);
INSERT INTO "metric_points" VALUES(62,21,22,-1.73973126709461212158e+00);
INSERT INTO "metric_points" VALUES(62,22,23,-1.81209167093038558959e+00);
INSERT INTO "metric_points" VALUES(62,23,24,-2.01885978877544403076e+00);
INSERT INTO "metric_points" VALUES(63,0,1,2.58198889747161208774e-01);
INSERT INTO "metric_points" VALUES(63,1,2,-1.29099444873580548875e-01);
INSERT INTO "metric_points" VALUES(63,2,3,-2.58198889747161097751e-01);
INSERT INTO "metric_points" VALUES(63,3,4,1.29099444873580576631e-01);
INSERT INTO "metric_points" VALUES(63,4,5,1.29099444873580604387e-01);
INSERT INTO "metric_points" VALUES(63,5,6,2.58198889747161208774e-01);
INSERT INTO "metric_points" VALUES(63,6,7,-1.2909944487358052112e-01);
INSERT INTO "metric_points" VALUES(63,7,8,-3.87298334620741702138e-01);
INSERT INTO "metric_points" VALUES(63,8,9,1.38777878078144567552e-17);
INSERT INTO "metric_points" VALUES(63,9,10,2.58198889747161153263e-01);
INSERT INTO "metric_points" VALUES(63,10,11,-1.29099444873580548875e-01);
INSERT INTO "metric_points" VALUES(63,11,12,-1.29099444873580548875e-01);
INSERT INTO "metric_points" VALUES(63,12,13,-3.87298334620741702138e-01);
INSERT INTO "metric_points" VALUES(63,13,14,2.58198889747161153263e-01);
INSERT INTO "metric_points" VALUES(63,14,15,-1.29099444873580548875e-01);
INSERT INTO "metric_points" VALUES(63,15,16,-1.29099444873580548875e-01);
INSERT INTO "metric_points" VALUES(63,16,17,1.29099444873580576631e-01);
INSERT INTO "metric_points" VALUES(63,17,18,5.55111512312578270211e-17);
INSERT INTO "metric_points" VALUES(63,18,19,-1.29099444873580548875e-01);
INSERT INTO "metric_points" VALUES(63,19,20,-2.58198889747161097751e-01);
INSERT INTO "metric_points" VALUES(63,20,21,2.77555756156289135105e-17);
INSERT INTO "metric_points" VALUES(63,21,22,5.16397779494322306526e-01);
INSERT INTO "metric_points" VALUES(63,22,23,1.29099444873580604387e-01);
INSERT INTO "metric_points" VALUES(63,23,24,1.29099444873580604387e-01);
INSERT INTO "metric_points" VALUES(64,0,1,8.0);
INSERT INTO "metric_points" VALUES(64,1,2,8.0);
INSERT INTO "metric_points" VALUES(64,2,3,8.0);
INSERT INTO "metric_points" VALUES(64,3,4,7.5625);
INSERT INTO "metric_points" VALUES(64,4,5,8.0);
INSERT INTO "metric_points" VALUES(64,5,6,8.0);
INSERT INTO "metric_points" VALUES(64,6,7,7.4375);
INSERT INTO "metric_points" VALUES(64,7,8,7.625);
INSERT INTO "metric_points" VALUES(64,8,9,8.0);
INSERT INTO "metric_points" VALUES(64,9,10,8.0);
INSERT INTO "metric_points" VALUES(64,10,11,8.0);
INSERT INTO "metric_points" VALUES(64,11,12,8.0);
INSERT INTO "metric_points" VALUES(64,12,13,8.0);
INSERT INTO "metric_points" VALUES(64,13,14,8.0);
INSERT INTO "metric_points" VALUES(64,14,15,7.8125);
INSERT INTO "metric_points" VALUES(64,15,16,7.8125);
INSERT INTO "metric_points" VALUES(64,16,17,7.875);
INSERT INTO "metric_points" VALUES(64,17,18,8.0);
INSERT INTO "metric_points" VALUES(64,18,19,8.0);
INSERT INTO "metric_points" VALUES(64,19,20,8.0);
INSERT INTO "metric_points" VALUES(64,20,21,8.0);
INSERT INTO "metric_points" VALUES(64,21,22,8.0);
INSERT INTO "metric_points" VALUES(64,22,23,8.0);
INSERT INTO "metric_points" VALUES(64,23,24,7.375);
INSERT INTO "metric_points" VALUES(65,0,1,0.0);
INSERT INTO "metric_points" VALUES(65,1,2,0.0);
INSERT INTO "metric_points" VALUES(65,2,3,0.0);
INSERT INTO "metric_points" VALUES(65,3,4,0.125);
INSERT INTO "metric_points" VALUES(65,4,5,0.0);
INSERT INTO "metric_points" VALUES(65,5,6,0.0);
INSERT INTO "metric_points" VALUES(65,6,7,0.125);
INSERT INTO "metric_points" VALUES(65,7,8,0.0625);
INSERT INTO "metric_points" VALUES(65,8,9,0.0);
INSERT INTO "metric_points" VALUES(65,9,10,0.0);
INSERT INTO "metric_points" VALUES(65,10,11,0.0);
INSERT INTO "metric_points" VALUES(65,11,12,0.0);
INSERT INTO "metric_points" VALUES(65,12,13,0.0);
INSERT INTO "metric_points" VALUES(65,13,14,0.0);
INSERT INTO "metric_points" VALUES(65,14,15,0.0625);
INSERT INTO "metric_points" VALUES(65,15,16,0.0625);
INSERT INTO "metric_points" VALUES(65,16,17,0.0625);
INSERT INTO "metric_points" VALUES(65,17,18,0.0);
INSERT INTO "metric_points" VALUES(65,18,19,0.0);
INSERT INTO "metric_points" VALUES(65,19,20,0.0);
INSERT INTO "metric_points" VALUES(65,20,21,0.0);
INSERT INTO "metric_points" VALUES(65,21,22,0.0);
INSERT INTO "metric_points" VALUES(65,22,23,0.0);
INSERT INTO "metric_points" VALUES(65,23,24,0.125);
INSERT INTO "metric_points" VALUES(66,0,1,-9.99999999999999777955e-01);
INSERT INTO "metric_points" VALUES(66,1,2,-1.22187622155366382159e+00);
INSERT INTO "metric_points" VALUES(66,2,3,-1.24756379918367654724e+00);
INSERT INTO "metric_points" VALUES(66,3,4,-0.793655190978439);
INSERT INTO "metric_points" VALUES(66,4,5,-7.84537932738992527248e-01);
INSERT INTO "metric_points" VALUES(66,5,6,-1.0420993885950116109e+00);
INSERT INTO "metric_points" VALUES(66,6,7,-1.08375477112575224758e+00);
INSERT INTO "metric_points" VALUES(66,7,8,-1.13969706958343186542e+00);
INSERT INTO "metric_points" VALUES(66,8,9,-1.04156637793526751778e+00);
INSERT INTO "metric_points" VALUES(66,9,10,-7.27502403577053868843e-01);
INSERT INTO "metric_points" VALUES(66,10,11,-1.21359444504555535893e+00);
INSERT INTO "metric_points" VALUES(66,11,12,-9.65877690092802554389e-01);
INSERT INTO "metric_points" VALUES(66,12,13,-1.2067831814396769996e+00);
INSERT INTO "metric_points" VALUES(66,13,14,-9.08110721821123068053e-01);
INSERT INTO "metric_points" VALUES(66,14,15,-9.16276698237518671952e-01);
INSERT INTO "metric_points" VALUES(66,15,16,-1.08860533448560503622e+00);
INSERT INTO "metric_points" VALUES(66,16,17,-8.8068606835745832928e-01);
INSERT INTO "metric_points" VALUES(66,17,18,-9.50962515217612103235e-01);
INSERT INTO "metric_points" VALUES(66,18,19,-1.16321005759015649871e+00);
INSERT INTO "metric_points" VALUES(66,19,20,-1.30648394752812890828e+00);
INSERT INTO "metric_points" VALUES(66,20,21,-7.75757925949455584557e-01);
INSERT INTO "metric_points" VALUES(66,21,22,-5.00806048177143137145e-01);
INSERT INTO "metric_points" VALUES(66,22,23,-9.00832034277887827578e-01);
INSERT INTO "metric_points" VALUES(66,23,24,-9.49501475434391117858e-01);
INSERT INTO "metric_points" VALUES(67,0,1,0.05);
INSERT INTO "metric_points" VALUES(67,1,2,0.0475);
INSERT INTO "metric_points" VALUES(67,2,3,0.045125);
INSERT INTO "metric_points" VALUES(67,3,4,0.04286875);
INSERT INTO "metric_points" VALUES(67,4,5,4.07253124999999924216e-02);
INSERT INTO "metric_points" VALUES(67,5,6,3.86890468749999938413e-02);
INSERT INTO "metric_points" VALUES(67,6,7,3.67545945312499899859e-02);
INSERT INTO "metric_points" VALUES(67,7,8,3.49168648046874890988e-02);
INSERT INTO "metric_points" VALUES(67,8,9,3.31710215644531111744e-02);
INSERT INTO "metric_points" VALUES(67,9,10,3.15124704862304524932e-02);
INSERT INTO "metric_points" VALUES(67,10,11,2.99368469619189295216e-02);
INSERT INTO "metric_points" VALUES(67,11,12,2.84400046138229833925e-02);
INSERT INTO "metric_points" VALUES(67,12,13,2.7018004383131833529e-02);
INSERT INTO "metric_points" VALUES(67,13,14,2.56671041639752392504e-02);
INSERT INTO "metric_points" VALUES(67,14,15,2.43837489557764755532e-02);
INSERT INTO "metric_points" VALUES(67,15,16,2.31645615079876521225e-02);
INSERT INTO "metric_points" VALUES(67,16,17,2.20063334325882702102e-02);
INSERT INTO "metric_points" VALUES(67,17,18,2.09060167609588544446e-02);
INSERT INTO "metric_points" VALUES(67,18,19,1.98607159229109118958e-02);
INSERT INTO "metric_points" VALUES(67,19,20,1.88676801267653668214e-02);
INSERT INTO "metric_points" VALUES(67,20,21,1.79242961204270981334e-02);
INSERT INTO "metric_points" VALUES(67,21,22,1.7028081314405741492e-02);
INSERT INTO "metric_points" VALUES(67,22,23,1.61766772486854545909e-02);
INSERT INTO "metric_points" VALUES(67,23,24,1.53678433862511811675e-02);
INSERT INTO "metric_points" VALUES(68,0,1,0.0);
INSERT INTO "metric_points" VALUES(68,1,2,-1.52934770642465522882e-03);
INSERT INTO "metric_points" VALUES(68,2,3,1.31148383807644375309e-03);
INSERT INTO "metric_points" VALUES(68,3,4,4.98371800784402907424e-03);
INSERT INTO "metric_points" VALUES(68,4,5,-2.58962155018260808958e-03);
INSERT INTO "metric_points" VALUES(68,5,6,-1.16948098325346805381e-02);
INSERT INTO "metric_points" VALUES(68,6,7,-1.55466496504332862826e-02);
INSERT INTO "metric_points" VALUES(68,7,8,5.05703140823099417389e-03);
INSERT INTO "metric_points" VALUES(68,8,9,0.00387255250501628);
INSERT INTO "metric_points" VALUES(68,9,10,-7.57573370097275322621e-03);
INSERT INTO "metric_points" VALUES(68,10,11,-2.82327482675370777798e-02);
INSERT INTO "metric_points" VALUES(68,11,12,3.52516126858060108162e-03);
INSERT INTO "metric_points" VALUES(68,12,13,-2.16999391023184884375e-02);
INSERT INTO "metric_points" VALUES(68,13,14,1.29037959951423530924e-02);
INSERT INTO "metric_points" VALUES(68,14,15,-1.5897208506687965368e-02);
INSERT INTO "metric_points" VALUES(68,15,16,1.54247569707910425762e-03);
INSERT INTO "metric_points" VALUES(68,16,17,-4.8491904101519711645e-03);
INSERT INTO "metric_points" VALUES(68,17,18,1.89676492689584419437e-02);
INSERT INTO "metric_points" VALUES(68,18,19,-8.69756083391903800361e-04);
INSERT INTO "metric_points" VALUES(68,19,20,-2.30226455555566644761e-02);
INSERT INTO "metric_points" VALUES(68,20,21,-1.71888876418289093805e-02);
INSERT INTO "metric_points" VALUES(68,21,22,-6.63520519635589778317e-02);
INSERT INTO "metric_points" VALUES(68,22,23,2.38077591170027247358e-03);
INSERT INTO "metric_points" VALUES(68,23,24,-4.18447052193693380672e-02);
INSERT INTO "metric_points" VALUES(69,0,1,7.1778640151023864746e-02);
INSERT INTO "metric_points" VALUES(69,1,2,9.11036133766174316406e-02);
INSERT INTO "metric_points" VALUES(69,2,3,7.14016407728195190429e-02);
INSERT INTO "metric_points" VALUES(69,3,4,4.52841147780418395996e-02);
INSERT INTO "metric_points" VALUES(69,4,5,5.35072349011898040771e-02);
INSERT INTO "metric_points" VALUES(69,5,6,6.2561899423599243164e-02);
INSERT INTO "metric_points" VALUES(69,6,7,5.71069419384002685546e-02);
INSERT INTO "metric_points" VALUES(69,7,8,4.98130284249782562255e-02);
INSERT INTO "metric_points" VALUES(69,8,9,5.7092837989330291748e-02);
INSERT INTO "metric_points" VALUES(69,9,10,0.0437440350651741);
INSERT INTO "metric_points" VALUES(69,10,11,6.62610605359077453613e-02);
INSERT INTO "metric_points" VALUES(69,11,12,5.51683530211448669433e-02);
INSERT INTO "metric_points" VALUES(69,12,13,7.22284689545631408691e-02);
INSERT INTO "metric_points" VALUES(69,13,14,3.57553251087665557861e-02);
INSERT INTO "metric_points" VALUES(69,14,15,5.60382790863513946533e-02);
INSERT INTO "metric_points" VALUES(69,15,16,3.57949174940586090087e-02);
INSERT INTO "metric_points" VALUES(69,16,17,3.87263931334018707275e-02);
INSERT INTO "metric_points" VALUES(69,17,18,4.52849045395851135253e-02);
INSERT INTO "metric_points" VALUES(69,18,19,3.28471362590789794921e-02);
INSERT INTO "metric_points" VALUES(69,19,20,4.95226830244064331054e-02);
INSERT INTO "metric_points" VALUES(69,20,21,4.08385358750820159912e-02);
INSERT INTO "metric_points" VALUES(69,21,22,2.77443509548902511596e-02);
INSERT INTO "metric_points" VALUES(69,22,23,4.71460931003093719482e-02);
INSERT INTO "metric_points" VALUES(69,23,24,3.41624394059181213378e-02);
INSERT INTO "metric_points" VALUES(70,0,1,1.490116119384765625e-08);
INSERT INTO "metric_points" VALUES(70,1,2,3.7252902984619140625e-09);
INSERT INTO "metric_points" VALUES(70,2,3,4.09781932830810546875e-08);
INSERT INTO "metric_points" VALUES(70,3,4,3.94080279519926079956e-09);
INSERT INTO "metric_points" VALUES(70,4,5,3.7252902984619140625e-08);
INSERT INTO "metric_points" VALUES(70,5,6,2.98023223876953125e-08);
INSERT INTO "metric_points" VALUES(70,6,7,1.80316579445616298471e-08);
INSERT INTO "metric_points" VALUES(70,7,8,2.93137603080140252131e-08);
INSERT INTO "metric_points" VALUES(70,8,9,2.2351741790771484375e-08);
INSERT INTO "metric_points" VALUES(70,9,10,-5.9604644775390625e-08);
INSERT INTO "metric_points" VALUES(70,10,11,7.450580596923828125e-09);
INSERT INTO "metric_points" VALUES(70,11,12,3.7252902984619140625e-09);
INSERT INTO "metric_points" VALUES(70,12,13,-1.490116119384765625e-08);
INSERT INTO "metric_points" VALUES(70,13,14,-2.32830643653869628906e-08);
INSERT INTO "metric_points" VALUES(70,14,15,5.34057633672091469634e-08);
INSERT INTO "metric_points" VALUES(70,15,16,-3.2424928519958484685e-08);
INSERT INTO "metric_points" VALUES(70,16,17,1.13532658829740285e-08);
INSERT INTO "metric_points" VALUES(70,17,18,-7.450580596923828125e-08);
INSERT INTO "metric_points" VALUES(70,18,19,-7.450580596923828125e-09);
INSERT INTO "metric_points" VALUES(70,19,20,-2.60770320892334e-08);
INSERT INTO "metric_points" VALUES(70,20,21,2.56113708019256591796e-08);
INSERT INTO "metric_points" VALUES(70,21,22,-7.450580596923828125e-09);
INSERT INTO "metric_points" VALUES(70,22,23,2.2351741790771484375e-08);
INSERT INTO "metric_points" VALUES(70,23,24,8.08198574731022745254e-09);
INSERT INTO "metric_points" VALUES(71,0,1,0.0);
INSERT INTO "metric_points" VALUES(71,1,2,0.0);
INSERT INTO "metric_points" VALUES(71,2,3,0.0);
INSERT INTO "metric_points" VALUES(71,3,4,0.0);
INSERT INTO "metric_points" VALUES(71,4,5,0.0);
INSERT INTO "metric_points" VALUES(71,5,6,0.0);
INSERT INTO "metric_points" VALUES(71,6,7,0.0);
INSERT INTO "metric_points" VALUES(71,7,8,0.0);
INSERT INTO "metric_points" VALUES(71,8,9,0.0);
INSERT INTO "metric_points" VALUES(71,9,10,0.0);
INSERT INTO "metric_points" VALUES(71,10,11,0.0);
INSERT INTO "metric_points" VALUES(71,11,12,0.0);
INSERT INTO "metric_points" VALUES(71,12,13,0.0);
INSERT INTO "metric_points" VALUES(71,13,14,0.0);
INSERT INTO "metric_points" VALUES(71,14,15,0.0);
INSERT INTO "metric_points" VALUES(71,15,16,0.0);
INSERT INTO "metric_points" VALUES(71,16,17,0.0);
INSERT INTO "metric_points" VALUES(71,17,18,0.0);
INSERT INTO "metric_points" VALUES(71,18,19,0.0);
INSERT INTO "metric_points" VALUES(71,19,20,0.0);
INSERT INTO "metric_points" VALUES(71,20,21,0.0);
INSERT INTO "metric_points" VALUES(71,21,22,0.0);
INSERT INTO "metric_points" VALUES(71,22,23,0.0);
INSERT INTO "metric_points" VALUES(71,23,24,0.0);
INSERT INTO "metric_points" VALUES(72,0,1,3.73034936274052597582e-14);
INSERT INTO "metric_points" VALUES(72,1,2,3.90798504668055102229e-14);
INSERT INTO "metric_points" VALUES(72,2,3,3.37507799486047588288e-14);
INSERT INTO "metric_points" VALUES(72,3,4,3.47637432620943875871e-14);
INSERT INTO "metric_points" VALUES(72,4,5,3.64153152077051345258e-14);
INSERT INTO "metric_points" VALUES(72,5,6,3.37507799486047588288e-14);
INSERT INTO "metric_points" VALUES(72,6,7,4.96782824566891628714e-14);
INSERT INTO "metric_points" VALUES(72,7,8,2.98194967524902099231e-14);
INSERT INTO "metric_points" VALUES(72,8,9,3.81916720471053849905e-14);
INSERT INTO "metric_points" VALUES(72,9,10,3.01980662698042578995e-14);
INSERT INTO "metric_points" VALUES(72,10,11,3.64153152077051345258e-14);
INSERT INTO "metric_points" VALUES(72,11,12,3.37507799486047588288e-14);
INSERT INTO "metric_points" VALUES(72,12,13,3.64153152077051345258e-14);
INSERT INTO "metric_points" VALUES(72,13,14,3.19744231092045083642e-14);
INSERT INTO "metric_points" VALUES(72,14,15,3.3651304399279213797e-14);
INSERT INTO "metric_points" VALUES(72,15,16,4.45652392213561482359e-14);
INSERT INTO "metric_points" VALUES(72,16,17,3.42865079589523696901e-14);
INSERT INTO "metric_points" VALUES(72,17,18,3.90798504668055102229e-14);
INSERT INTO "metric_points" VALUES(72,18,19,3.55271367880050092935e-14);
INSERT INTO "metric_points" VALUES(72,19,20,2.93098878501041326671e-14);
INSERT INTO "metric_points" VALUES(72,20,21,2.93098878501041326671e-14);
INSERT INTO "metric_points" VALUES(72,21,22,3.19744231092045083642e-14);
INSERT INTO "metric_points" VALUES(72,22,23,3.55271367880050092935e-14);
INSERT INTO "metric_points" VALUES(72,23,24,3.27572238540026205999e-14);
INSERT INTO "metric_points" VALUES(73,0,1,7.17786252498626708984e-01);
INSERT INTO "metric_points" VALUES(73,1,2,9.11036133766174316406e-01);
INSERT INTO "metric_points" VALUES(73,2,3,7.14015960693359375e-01);
INSERT INTO "metric_points" VALUES(73,3,4,4.52841103076934814453e-01);
INSERT INTO "metric_points" VALUES(73,4,5,5.35071969032287597656e-01);
INSERT INTO "metric_points" VALUES(73,5,6,6.25618696212768554687e-01);
INSERT INTO "metric_points" VALUES(73,6,7,5.71069240570068359375e-01);
INSERT INTO "metric_points" VALUES(73,7,8,4.98129993677139282226e-01);
INSERT INTO "metric_points" VALUES(73,8,9,0.570928156375885);
INSERT INTO "metric_points" VALUES(73,9,10,4.3744093179702758789e-01);
INSERT INTO "metric_points" VALUES(73,10,11,6.62610530853271484375e-01);
INSERT INTO "metric_points" VALUES(73,11,12,5.5168348550796508789e-01);
INSERT INTO "metric_points" VALUES(73,12,13,7.22284853458404541015e-01);
INSERT INTO "metric_points" VALUES(73,13,14,3.575534820556640625e-01);
INSERT INTO "metric_points" VALUES(73,14,15,5.60382246971130371093e-01);
INSERT INTO "metric_points" VALUES(73,15,16,3.57949495315551757812e-01);
INSERT INTO "metric_points" VALUES(73,16,17,3.8726380467414855957e-01);
INSERT INTO "metric_points" VALUES(73,17,18,4.52849775552749633789e-01);
INSERT INTO "metric_points" VALUES(73,18,19,3.28471422195434570312e-01);
INSERT INTO "metric_points" VALUES(73,19,20,4.95227068662643432617e-01);
INSERT INTO "metric_points" VALUES(73,20,21,4.08385097980499267578e-01);
INSERT INTO "metric_points" VALUES(73,21,22,2.77443587779998779296e-01);
INSERT INTO "metric_points" VALUES(73,22,23,4.71460700035095214843e-01);
INSERT INTO "metric_points" VALUES(73,23,24,3.4162431955337524414e-01);
INSERT INTO "metric_points" VALUES(74,0,1,0.0);
INSERT INTO "metric_points" VALUES(74,1,2,0.0);
INSERT INTO "metric_points" VALUES(74,2,3,0.0);
INSERT INTO "metric_points" VALUES(74,3,4,0.0);
INSERT INTO "metric_points" VALUES(74,4,5,0.0);
INSERT INTO "metric_points" VALUES(74,5,6,0.0);
INSERT INTO "metric_points" VALUES(74,6,7,0.0);
INSERT INTO "metric_points" VALUES(74,7,8,0.0);
INSERT INTO "metric_points" VALUES(74,8,9,0.0);
INSERT INTO "metric_points" VALUES(74,9,10,0.0);
INSERT INTO "metric_points" VALUES(74,10,11,0.0);
INSERT INTO "metric_points" VALUES(74,11,12,0.0);
INSERT INTO "metric_points" VALUES(74,12,13,0.0);
INSERT INTO "metric_points" VALUES(74,13,14,0.0);
INSERT INTO "metric_points" VALUES(74,14,15,0.0);
INSERT INTO "metric_points" VALUES(74,15,16,0.0);
INSERT INTO "metric_points" VALUES(74,16,17,0.0);
INSERT INTO "metric_points" VALUES(74,17,18,0.0);
INSERT INTO "metric_points" VALUES(74,18,19,0.0);
INSERT INTO "metric_points" VALUES(74,19,20,0.0);
INSERT INTO "metric_points" VALUES(74,20,21,0.0);
INSERT INTO "metric_points" VALUES(74,21,22,0.0);
INSERT INTO "metric_points" VALUES(74,22,23,0.0);
INSERT INTO "metric_points" VALUES(74,23,24,0.0);
INSERT INTO "metric_points" VALUES(75,0,1,1.95407211780548095703e-01);
INSERT INTO "metric_points" VALUES(75,1,2,1.19814150035381317138e-01);
INSERT INTO "metric_points" VALUES(75,2,3,1.11690901219844818115e-01);
INSERT INTO "metric_points" VALUES(75,3,4,1.58387303352355957031e-01);
INSERT INTO "metric_points" VALUES(75,4,5,1.571982651948928833e-01);
INSERT INTO "metric_points" VALUES(75,5,6,1.66718244552612304687e-01);
INSERT INTO "metric_points" VALUES(75,6,7,1.19616515934467315673e-01);
INSERT INTO "metric_points" VALUES(75,7,8,1.35323226451873779296e-01);
INSERT INTO "metric_points" VALUES(75,8,9,9.61377918720245361328e-02);
INSERT INTO "metric_points" VALUES(75,9,10,1.18310607969760894775e-01);
INSERT INTO "metric_points" VALUES(75,10,11,1.65749579668045043945e-01);
INSERT INTO "metric_points" VALUES(75,11,12,1.26862108707427978515e-01);
INSERT INTO "metric_points" VALUES(75,12,13,1.54133051633834838867e-01);
INSERT INTO "metric_points" VALUES(75,13,14,1.63117617368698120117e-01);
INSERT INTO "metric_points" VALUES(75,14,15,1.54736846685409545898e-01);
INSERT INTO "metric_points" VALUES(75,15,16,1.2740065157413482666e-01);
INSERT INTO "metric_points" VALUES(75,16,17,1.82142749428749084472e-01);
INSERT INTO "metric_points" VALUES(75,17,18,1.55087053775787353515e-01);
INSERT INTO "metric_points" VALUES(75,18,19,1.65177866816520690917e-01);
INSERT INTO "metric_points" VALUES(75,19,20,1.46673843264579772949e-01);
INSERT INTO "metric_points" VALUES(75,20,21,1.61872372031211853027e-01);
INSERT INTO "metric_points" VALUES(75,21,22,1.76395133137702941894e-01);
INSERT INTO "metric_points" VALUES(75,22,23,1.77700400352478027343e-01);
INSERT INTO "metric_points" VALUES(75,23,24,2.03072875738143920898e-01);
INSERT INTO "metric_points" VALUES(76,0,1,2.64918804168701171875e-01);
INSERT INTO "metric_points" VALUES(76,1,2,3.10010224580764770507e-01);
INSERT INTO "metric_points" VALUES(76,2,3,3.10954570770263671875e-01);
INSERT INTO "metric_points" VALUES(76,3,4,1.84099406003952026367e-01);
INSERT INTO "metric_points" VALUES(76,4,5,1.71258464455604553222e-01);
INSERT INTO "metric_points" VALUES(76,5,6,2.26757317781448364257e-01);
INSERT INTO "metric_points" VALUES(76,6,7,2.27476000785827636718e-01);
INSERT INTO "metric_points" VALUES(76,7,8,2.37449243664741516113e-01);
INSERT INTO "metric_points" VALUES(76,8,9,2.04007849097251892089e-01);
INSERT INTO "metric_points" VALUES(76,9,10,1.12194336950778961181e-01);
INSERT INTO "metric_points" VALUES(76,10,11,2.25833266973495483398e-01);
INSERT INTO "metric_points" VALUES(76,11,12,1.57978177070617675781e-01);
INSERT INTO "metric_points" VALUES(76,12,13,2.06641435623168945312e-01);
INSERT INTO "metric_points" VALUES(76,13,14,1.26996621489524841308e-01);
INSERT INTO "metric_points" VALUES(76,14,15,1.15761630237102508544e-01);
INSERT INTO "metric_points" VALUES(76,15,16,1.6180737316608428955e-01);
INSERT INTO "metric_points" VALUES(76,16,17,1.00703291594982147216e-01);
INSERT INTO "metric_points" VALUES(76,17,18,1.05840034782886505126e-01);
INSERT INTO "metric_points" VALUES(76,18,19,1.50592342019081115722e-01);
INSERT INTO "metric_points" VALUES(76,19,20,1.79632097482681274414e-01);
INSERT INTO "metric_points" VALUES(76,20,21,3.64034511148929595947e-02);
INSERT INTO "metric_points" VALUES(76,21,22,6.08959347009658813476e-02);
INSERT INTO "metric_points" VALUES(76,22,23,5.77840097248554229736e-02);
INSERT INTO "metric_points" VALUES(76,23,24,7.06795603036880493164e-02);
INSERT INTO "metric_points" VALUES(77,0,1,1.0);
INSERT INTO "metric_points" VALUES(77,1,2,1.0);
INSERT INTO "metric_points" VALUES(77,2,3,1.0);
INSERT INTO "metric_points" VALUES(77,3,4,1.0);
INSERT INTO "metric_points" VALUES(77,4,5,1.0);
INSERT INTO "metric_points" VALUES(77,5,6,1.0);
INSERT INTO "metric_points" VALUES(77,6,7,1.0);
INSERT INTO "metric_points" VALUES(77,7,8,1.0);
INSERT INTO "metric_points" VALUES(77,8,9,1.0);
INSERT INTO "metric_points" VALUES(77,9,10,1.0);
INSERT INTO "metric_points" VALUES(77,10,11,1.0);
INSERT INTO "metric_points" VALUES(77,11,12,1.0);
INSERT INTO "metric_points" VALUES(77,12,13,1.0);
INSERT INTO "metric_points" VALUES(77,13,14,1.0);
INSERT INTO "metric_points" VALUES(77,14,15,1.0);
INSERT INTO "metric_points" VALUES(77,15,16,1.0);
INSERT INTO "metric_points" VALUES(77,16,17,1.0);
INSERT INTO "metric_points" VALUES(77,17,18,1.0);
INSERT INTO "metric_points" VALUES(77,18,19,1.0);
INSERT INTO "metric_points" VALUES(77,19,20,1.0);
INSERT INTO "metric_points" VALUES(77,20,21,1.0);
INSERT INTO "metric_points" VALUES(77,21,22,1.0);
INSERT INTO "metric_points" VALUES(77,22,23,1.0);
INSERT INTO "metric_points" VALUES(77,23,24,1.0);
INSERT INTO "metric_points" VALUES(78,0,1,0.003);
INSERT INTO "metric_points" VALUES(78,1,2,0.003);
INSERT INTO "metric_points" VALUES(78,2,3,0.003);
INSERT INTO "metric_points" VALUES(78,3,4,0.003);
INSERT INTO "metric_points" VALUES(78,4,5,0.003);
INSERT INTO "metric_points" VALUES(78,5,6,0.003);
INSERT INTO "metric_points" VALUES(78,6,7,0.003);
INSERT INTO "metric_points" VALUES(78,7,8,0.003);
INSERT INTO "metric_points" VALUES(78,8,9,0.003);
INSERT INTO "metric_points" VALUES(78,9,10,0.003);
INSERT INTO "metric_points" VALUES(78,10,11,0.003);
INSERT INTO "metric_points" VALUES(78,11,12,0.003);
INSERT INTO "metric_points" VALUES(78,12,13,0.003);
INSERT INTO "metric_points" VALUES(78,13,14,0.003);
INSERT INTO "metric_points" VALUES(78,14,15,0.003);
INSERT INTO "metric_points" VALUES(78,15,16,0.003);
INSERT INTO "metric_points" VALUES(78,16,17,0.003);
INSERT INTO "metric_points" VALUES(78,17,18,0.003);
INSERT INTO "metric_points" VALUES(78,18,19,0.003);
INSERT INTO "metric_points" VALUES(78,19,20,0.003);
INSERT INTO "metric_points" VALUES(78,20,21,0.003);
INSERT INTO "metric_points" VALUES(78,21,22,0.003);
INSERT INTO "metric_points" VALUES(78,22,23,0.003);
INSERT INTO "metric_points" VALUES(78,23,24,0.003);
INSERT INTO "metric_points" VALUES(79,0,1,0.5);
INSERT INTO "metric_points" VALUES(79,1,2,1.0);
INSERT INTO "metric_points" VALUES(79,2,3,1.5);
INSERT INTO "metric_points" VALUES(79,3,4,2.0);
INSERT INTO "metric_points" VALUES(79,4,5,2.5);
INSERT INTO "metric_points" VALUES(79,5,6,3.0);
INSERT INTO "metric_points" VALUES(79,6,7,3.5);
INSERT INTO "metric_points" VALUES(79,7,8,4.0);
INSERT INTO "metric_points" VALUES(79,8,9,4.5);
INSERT INTO "metric_points" VALUES(79,9,10,5.0);
INSERT INTO "metric_points" VALUES(79,10,11,5.5);
INSERT INTO "metric_points" VALUES(79,11,12,6.0);
INSERT INTO "metric_points" VALUES(79,12,13,6.5);
INSERT INTO "metric_points" VALUES(79,13,14,7.0);
INSERT INTO "metric_points" VALUES(79,14,15,7.5);
INSERT INTO "metric_points" VALUES(79,15,16,8.0);
INSERT INTO "metric_points" VALUES(79,16,17,8.5);
INSERT INTO "metric_points" VALUES(79,17,18,9.0);
INSERT INTO "metric_points" VALUES(79,18,19,9.5);
INSERT INTO "metric_points" VALUES(79,19,20,10.0);
INSERT INTO "metric_points" VALUES(79,20,21,10.5);
INSERT INTO "metric_points" VALUES(79,21,22,11.0);
INSERT INTO "metric_points" VALUES(79,22,23,11.5);
INSERT INTO "metric_points" VALUES(79,23,24,12.0);
CREATE TABLE metric_series (
	id INTEGER NOT NULL, 
	job_id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	points BIGINT NOT NULL, 
	last_step BIGINT NOT NULL, 
	CONSTRAINT pk_metric_series PRIMARY KEY (id), 
	CONSTRAINT fk_metric_series_job_id FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "metric_series" VALUES(1,'job_01MARY358DZ9QXXF5S0S22VM87','eval/pairs',2,4);
INSERT INTO "metric_series" VALUES(2,'job_01MARY358DZ9QXXF5S0S22VM87','eval/accuracy',2,4);
INSERT INTO "metric_series" VALUES(3,'job_01MARY358DZ9QXXF5S0S22VM87','eval/accuracy_low',2,4);
INSERT INTO "metric_series" VALUES(4,'job_01MARY358DZ9QXXF5S0S22VM87','eval/accuracy_high',2,4);
INSERT INTO "metric_series" VALUES(5,'job_01MARY358DZ9QXXF5S0S22VM87','eval/length_baseline',2,4);
INSERT INTO "metric_series" VALUES(6,'job_01MARY358DZ9QXXF5S0S22VM87','eval/loss',2,4);
INSERT INTO "metric_series" VALUES(7,'job_01MARY358DZ9QXXF5S0S22VM87','eval/score_gap',2,4);
INSERT INTO "metric_series" VALUES(8,'job_01MARY358DZ9QXXF5S0S22VM87','eval/ece',2,4);
INSERT INTO "metric_series" VALUES(9,'job_01MARY358DZ9QXXF5S0S22VM87','eval/temperature',2,4);
INSERT INTO "metric_series" VALUES(10,'job_01MARY358DZ9QXXF5S0S22VM87','eval/length_correlation',2,4);
INSERT INTO "metric_series" VALUES(11,'job_01MARY358DZ9QXXF5S0S22VM87','eval/prefers_longer',2,4);
INSERT INTO "metric_series" VALUES(12,'job_01MARY358DZ9QXXF5S0S22VM87','train/loss',4,4);
INSERT INTO "metric_series" VALUES(13,'job_01MARY358DZ9QXXF5S0S22VM87','train/accuracy',4,4);
INSERT INTO "metric_series" VALUES(14,'job_01MARY358DZ9QXXF5S0S22VM87','train/score_gap',4,4);
INSERT INTO "metric_series" VALUES(15,'job_01MARY358DZ9QXXF5S0S22VM87','train/score_mean',4,4);
INSERT INTO "metric_series" VALUES(16,'job_01MARY358DZ9QXXF5S0S22VM87','train/grad_norm',4,4);
INSERT INTO "metric_series" VALUES(17,'job_01MARY358DZ9QXXF5S0S22VM87','train/learning_rate',4,4);
INSERT INTO "metric_series" VALUES(18,'job_01MARY358DZ9QXXF5S0S22VM87','train/epoch',4,4);
INSERT INTO "metric_series" VALUES(19,'job_01MARY3DCK9YY10T8V4Q6EN12D','train/loss',4,4);
INSERT INTO "metric_series" VALUES(20,'job_01MARY3DCK9YY10T8V4Q6EN12D','train/accuracy',4,4);
INSERT INTO "metric_series" VALUES(21,'job_01MARY3DCK9YY10T8V4Q6EN12D','train/score_gap',4,4);
INSERT INTO "metric_series" VALUES(22,'job_01MARY3DCK9YY10T8V4Q6EN12D','train/score_mean',4,4);
INSERT INTO "metric_series" VALUES(23,'job_01MARY3DCK9YY10T8V4Q6EN12D','train/grad_norm',4,4);
INSERT INTO "metric_series" VALUES(24,'job_01MARY3DCK9YY10T8V4Q6EN12D','train/learning_rate',4,4);
INSERT INTO "metric_series" VALUES(25,'job_01MARY3DCK9YY10T8V4Q6EN12D','train/epoch',4,4);
INSERT INTO "metric_series" VALUES(26,'job_01MARY3R9MP06MG75Y9S21WBKA','eval/loss',2,4);
INSERT INTO "metric_series" VALUES(27,'job_01MARY3R9MP06MG75Y9S21WBKA','eval/kl_raw',2,4);
INSERT INTO "metric_series" VALUES(28,'job_01MARY3R9MP06MG75Y9S21WBKA','eval/kl_baseline',2,4);
INSERT INTO "metric_series" VALUES(29,'job_01MARY3R9MP06MG75Y9S21WBKA','eval/reward_desirable',2,4);
INSERT INTO "metric_series" VALUES(30,'job_01MARY3R9MP06MG75Y9S21WBKA','eval/reward_undesirable',2,4);
INSERT INTO "metric_series" VALUES(31,'job_01MARY3R9MP06MG75Y9S21WBKA','eval/reward_margin',2,4);
INSERT INTO "metric_series" VALUES(32,'job_01MARY3R9MP06MG75Y9S21WBKA','eval/log_prob_desirable',2,4);
INSERT INTO "metric_series" VALUES(33,'job_01MARY3R9MP06MG75Y9S21WBKA','eval/log_prob_undesirable',2,4);
INSERT INTO "metric_series" VALUES(34,'job_01MARY3R9MP06MG75Y9S21WBKA','eval/auc',2,4);
INSERT INTO "metric_series" VALUES(35,'job_01MARY3R9MP06MG75Y9S21WBKA','eval/kl',2,4);
INSERT INTO "metric_series" VALUES(36,'job_01MARY3R9MP06MG75Y9S21WBKA','eval/reply_length',2,4);
INSERT INTO "metric_series" VALUES(37,'job_01MARY3R9MP06MG75Y9S21WBKA','eval/eos_rate',2,4);
INSERT INTO "metric_series" VALUES(38,'job_01MARY3R9MP06MG75Y9S21WBKA','train/loss',5,5);
INSERT INTO "metric_series" VALUES(39,'job_01MARY3R9MP06MG75Y9S21WBKA','train/kl_raw',5,5);
INSERT INTO "metric_series" VALUES(40,'job_01MARY3R9MP06MG75Y9S21WBKA','train/kl_baseline',5,5);
INSERT INTO "metric_series" VALUES(41,'job_01MARY3R9MP06MG75Y9S21WBKA','train/reward_desirable',5,5);
INSERT INTO "metric_series" VALUES(42,'job_01MARY3R9MP06MG75Y9S21WBKA','train/reward_undesirable',5,5);
INSERT INTO "metric_series" VALUES(43,'job_01MARY3R9MP06MG75Y9S21WBKA','train/reward_margin',5,5);
INSERT INTO "metric_series" VALUES(44,'job_01MARY3R9MP06MG75Y9S21WBKA','train/log_prob_desirable',5,5);
INSERT INTO "metric_series" VALUES(45,'job_01MARY3R9MP06MG75Y9S21WBKA','train/log_prob_undesirable',5,5);
INSERT INTO "metric_series" VALUES(46,'job_01MARY3R9MP06MG75Y9S21WBKA','train/auc',5,5);
INSERT INTO "metric_series" VALUES(47,'job_01MARY3R9MP06MG75Y9S21WBKA','train/grad_norm',5,5);
INSERT INTO "metric_series" VALUES(48,'job_01MARY3R9MP06MG75Y9S21WBKA','train/learning_rate',5,5);
INSERT INTO "metric_series" VALUES(49,'job_01MARY3R9MP06MG75Y9S21WBKA','train/epoch',5,5);
INSERT INTO "metric_series" VALUES(50,'job_01MARY44DN8S38P9MEE2PY64AK','eval/kl',2,24);
INSERT INTO "metric_series" VALUES(51,'job_01MARY44DN8S38P9MEE2PY64AK','eval/reply_length',2,24);
INSERT INTO "metric_series" VALUES(52,'job_01MARY44DN8S38P9MEE2PY64AK','eval/eos_rate',2,24);
INSERT INTO "metric_series" VALUES(53,'job_01MARY44DN8S38P9MEE2PY64AK','eval/reward',2,24);
INSERT INTO "metric_series" VALUES(54,'job_01MARY44DN8S38P9MEE2PY64AK','eval/win_rate',2,24);
INSERT INTO "metric_series" VALUES(55,'job_01MARY44DN8S38P9MEE2PY64AK','eval/reward/full',2,24);
INSERT INTO "metric_series" VALUES(56,'job_01MARY44DN8S38P9MEE2PY64AK','eval/reward/regex',2,24);
INSERT INTO "metric_series" VALUES(57,'job_01MARY44DN8S38P9MEE2PY64AK','train/reward',24,24);
INSERT INTO "metric_series" VALUES(58,'job_01MARY44DN8S38P9MEE2PY64AK','train/reward_std',24,24);
INSERT INTO "metric_series" VALUES(59,'job_01MARY44DN8S38P9MEE2PY64AK','train/kl',24,24);
INSERT INTO "metric_series" VALUES(60,'job_01MARY44DN8S38P9MEE2PY64AK','train/entropy',24,24);
INSERT INTO "metric_series" VALUES(61,'job_01MARY44DN8S38P9MEE2PY64AK','train/reward_replies_cut',24,24);
INSERT INTO "metric_series" VALUES(62,'job_01MARY44DN8S38P9MEE2PY64AK','train/reward/full',24,24);
INSERT INTO "metric_series" VALUES(63,'job_01MARY44DN8S38P9MEE2PY64AK','train/reward/regex',24,24);
INSERT INTO "metric_series" VALUES(64,'job_01MARY44DN8S38P9MEE2PY64AK','train/reply_length',24,24);
INSERT INTO "metric_series" VALUES(65,'job_01MARY44DN8S38P9MEE2PY64AK','train/eos_rate',24,24);
INSERT INTO "metric_series" VALUES(66,'job_01MARY44DN8S38P9MEE2PY64AK','train/score',24,24);
INSERT INTO "metric_series" VALUES(67,'job_01MARY44DN8S38P9MEE2PY64AK','train/kl_coef',24,24);
INSERT INTO "metric_series" VALUES(68,'job_01MARY44DN8S38P9MEE2PY64AK','train/explained_variance',24,24);
INSERT INTO "metric_series" VALUES(69,'job_01MARY44DN8S38P9MEE2PY64AK','train/loss',24,24);
INSERT INTO "metric_series" VALUES(70,'job_01MARY44DN8S38P9MEE2PY64AK','train/policy_loss',24,24);
INSERT INTO "metric_series" VALUES(71,'job_01MARY44DN8S38P9MEE2PY64AK','train/clip_fraction',24,24);
INSERT INTO "metric_series" VALUES(72,'job_01MARY44DN8S38P9MEE2PY64AK','train/update_kl',24,24);
INSERT INTO "metric_series" VALUES(73,'job_01MARY44DN8S38P9MEE2PY64AK','train/value_loss',24,24);
INSERT INTO "metric_series" VALUES(74,'job_01MARY44DN8S38P9MEE2PY64AK','train/value_clip_fraction',24,24);
INSERT INTO "metric_series" VALUES(75,'job_01MARY44DN8S38P9MEE2PY64AK','train/grad_norm',24,24);
INSERT INTO "metric_series" VALUES(76,'job_01MARY44DN8S38P9MEE2PY64AK','train/critic_grad_norm',24,24);
INSERT INTO "metric_series" VALUES(77,'job_01MARY44DN8S38P9MEE2PY64AK','train/updates',24,24);
INSERT INTO "metric_series" VALUES(78,'job_01MARY44DN8S38P9MEE2PY64AK','train/learning_rate',24,24);
INSERT INTO "metric_series" VALUES(79,'job_01MARY44DN8S38P9MEE2PY64AK','train/epoch',24,24);
CREATE TABLE model_versions (
	name TEXT NOT NULL, 
	version INTEGER NOT NULL, 
	status TEXT NOT NULL, 
	job_id TEXT NOT NULL, 
	attempt INTEGER NOT NULL, 
	step BIGINT NOT NULL, 
	kind TEXT NOT NULL, 
	weights TEXT NOT NULL, 
	base TEXT NOT NULL, 
	metrics JSON NOT NULL, 
	lineage JSON NOT NULL, 
	push_status TEXT, 
	push_repo TEXT, 
	push_private BOOLEAN, 
	push_worker_id TEXT, 
	push_url TEXT, 
	push_error TEXT, 
	created_at DOUBLE NOT NULL, 
	CONSTRAINT pk_model_versions PRIMARY KEY (name, version)
);
INSERT INTO "model_versions" VALUES('full',1,'published','job_01MARY358DZ9QXXF5S0S22VM87',1,4,'reward_model','full','tiny/llama','{"pairs": 2.0, "accuracy": 1.0, "accuracy_low": 0.3423802239546494, "accuracy_high": 1.0, "length_baseline": 1.0, "loss": 0.007781010622597195, "score_gap": 4.853479504585266, "ece": 0.00775073871769999, "temperature": 4.418185033611906, "length_correlation": 0.9966021627683685, "prefers_longer": 1.0, "train_seconds": 0.04179302699958498, "steps": 4.0, "train_loss": 0.09159883856773376, "start_pairs": 2.0, "start_accuracy": 1.0, "start_accuracy_low": 0.3423802239546494, "start_accuracy_high": 1.0, "start_length_baseline": 1.0, "start_loss": 0.677246502922875, "start_score_gap": 0.03205960988998413, "start_ece": 0.4919857944521758, "start_temperature": 0.02929032781432443, "start_length_correlation": 0.9957626326009464, "start_prefers_longer": 1.0, "published_step": 4.0}','{"job_id": "job_01MARY358DZ9QXXF5S0S22VM87", "step": 4, "base": "tiny/llama", "base_origin": "hub", "base_revision": "1111111111111111111111111111111111111111", "datasets": ["ds_01MARY33YBFYWM76SCZ37KAMPV"], "reward_models": []}',NULL,NULL,NULL,NULL,NULL,NULL,1.79828068900301456453e+09);
INSERT INTO "model_versions" VALUES('lora',1,'published','job_01MARY3DCK9YY10T8V4Q6EN12D',1,4,'reward_model','lora','tiny/llama','{"train_seconds": 0.09131705499976306, "steps": 4.0, "train_loss": 0.6864945888519287, "published_step": 4.0}','{"job_id": "job_01MARY3DCK9YY10T8V4Q6EN12D", "step": 4, "base": "tiny/llama", "base_origin": "hub", "base_revision": "1111111111111111111111111111111111111111", "datasets": ["ds_01MARY33YBFYWM76SCZ37KAMPV"], "reward_models": []}',NULL,NULL,NULL,NULL,NULL,NULL,1.79828070009199094767e+09);
CREATE TABLE needs (
	job_id TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	name TEXT NOT NULL, 
	CONSTRAINT pk_needs PRIMARY KEY (job_id, kind, name), 
	CONSTRAINT fk_needs_job_id FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "needs" VALUES('job_01MARY358DZ9QXXF5S0S22VM87','dataset','ds_01MARY33YBFYWM76SCZ37KAMPV');
INSERT INTO "needs" VALUES('job_01MARY3DCK9YY10T8V4Q6EN12D','dataset','ds_01MARY33YBFYWM76SCZ37KAMPV');
INSERT INTO "needs" VALUES('job_01MARY3R9MP06MG75Y9S21WBKA','dataset','ds_01MARY341KBENGNZ76GRCJEMY0');
INSERT INTO "needs" VALUES('job_01MARY44DN8S38P9MEE2PY64AK','dataset','ds_01MARY34244X36DCPJG3XRN9Q2');
INSERT INTO "needs" VALUES('job_01MARY44DN8S38P9MEE2PY64AK','model','full@1');
INSERT INTO "needs" VALUES('job_01MARY4P65RSYV0AG1HGRC71A2','dataset','ds_01MARY33YBFYWM76SCZ37KAMPV');
INSERT INTO "needs" VALUES('job_01MARY4P65RSYV0AG1HGRC71A2','model','lora');
CREATE TABLE reconciler (
	id INTEGER NOT NULL, 
	ran_at DOUBLE NOT NULL, 
	CONSTRAINT pk_reconciler PRIMARY KEY (id)
);
INSERT INTO "reconciler" VALUES(1,1.7982807342300071717e+09);
CREATE TABLE workers (
	id TEXT NOT NULL, 
	host TEXT NOT NULL, 
	pid INTEGER NOT NULL, 
	devices JSON NOT NULL, 
	stopping BOOLEAN NOT NULL, 
	started_at DOUBLE NOT NULL, 
	seen_at DOUBLE NOT NULL, 
	CONSTRAINT pk_workers PRIMARY KEY (id)
);
CREATE UNIQUE INDEX ix_datasets_key_digest ON datasets (key_digest);
CREATE UNIQUE INDEX ix_jobs_key_digest ON jobs (key_digest);
CREATE INDEX ix_jobs_kind_id ON jobs (kind, id);
CREATE INDEX ix_jobs_name_id ON jobs (name, id);
CREATE INDEX ix_jobs_status_id ON jobs (status, id);
CREATE INDEX ix_jobs_worker_id ON jobs (worker_id);
CREATE INDEX ix_model_versions_job_id ON model_versions (job_id);
CREATE INDEX ix_model_versions_push_status ON model_versions (push_status);
CREATE INDEX ix_model_versions_status ON model_versions (status);
CREATE UNIQUE INDEX ix_metric_series_job_id_name ON metric_series (job_id, name);
CREATE INDEX ix_needs_kind_name ON needs (kind, name);
COMMIT;
