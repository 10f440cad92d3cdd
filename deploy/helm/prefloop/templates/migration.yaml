{{- $part := dict "root" . "component" "migrate" "own" .Values.migration -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "prefloop.metadata" $part | nindent 2 }}
  annotations:
    {{- /*
    Before an upgrade or a rollback, so that a release which cannot use the database replaces no pod. After an install,
    since the secrets and the network policy may arrive with it; the services need not wait, as they migrate too.
    */}}
    helm.sh/hook: post-install,pre-upgrade,pre-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    {{- /* Argo CD cannot tell an install from an upgrade, and would run Helm's hook before the first sync. */}}
    argocd.argoproj.io/hook: Sync
    argocd.argoproj.io/hook-delete-policy: BeforeHookCreation,HookSucceeded
spec:
  {{- /* The command waits a minute for the database by itself. */}}
  backoffLimit: 0
  template:
    {{- include "prefloop.pod" $part | nindent 4 }}
      restartPolicy: Never
      {{- with .Values.migration.serviceAccountName }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      containers:
        - name: migrate
          command: [prefloop, migrate]
          {{- include "prefloop.container" $part | nindent 10 }}
