<!-- For /etc/clickhouse-server/config.d. Left alone, a server's log tables grow for ever. -->
<clickhouse>
  <!-- An error's message can quote a statement or a row. -->
  <logger>
    <level>warning</level>
    <size>50M</size>
    <count>3</count>
  </logger>

  <query_log><ttl>event_date + INTERVAL 3 DAY DELETE</ttl></query_log>
  <part_log><ttl>event_date + INTERVAL 3 DAY DELETE</ttl></part_log>
  <error_log><ttl>event_date + INTERVAL 3 DAY DELETE</ttl></error_log>

  <aggregated_zookeeper_log remove="remove"/>
  <asynchronous_insert_log remove="remove"/>
  <asynchronous_metric_log remove="remove"/>
  <azure_queue_log remove="remove"/>
  <background_schedule_pool_log remove="remove"/>
  <backup_log remove="remove"/>
  <blob_storage_log remove="remove"/>
  <crash_log remove="remove"/>
  <dead_letter_queue remove="remove"/>
  <delta_lake_metadata_log remove="remove"/>
  <filesystem_cache_log remove="remove"/>
  <filesystem_read_prefetches_log remove="remove"/>
  <histogram_metric_log remove="remove"/>
  <iceberg_metadata_log remove="remove"/>
  <instrumentation_trace_log remove="remove"/>
  <latency_log remove="remove"/>
  <metric_log remove="remove"/>
  <opentelemetry_span_log remove="remove"/>
  <processors_profile_log remove="remove"/>
  <query_metric_log remove="remove"/>
  <query_thread_log remove="remove"/>
  <query_views_log remove="remove"/>
  <s3queue_log remove="remove"/>
  <session_log remove="remove"/>
  <text_log remove="remove"/>
  <trace_log remove="remove"/>
  <transactions_info_log remove="remove"/>
  <transposed_metric_log remove="remove"/>
  <zookeeper_connection_log remove="remove"/>
  <zookeeper_log remove="remove"/>
</clickhouse>
