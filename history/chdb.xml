<!-- The embedded engine's access control. Users' SQL runs under the role `reader`. -->
<clickhouse>
  <profiles><default/></profiles>
  <quotas><default/></quotas>
  <roles>
    <owner><grants><query>GRANT ALL ON *.*</query></grants></owner>
    <reader><grants><query>GRANT SELECT ON forewarn.*</query></grants></reader>
  </roles>
  <users>
    <default>
      <no_password/>
      <profile>default</profile>
      <quota>default</quota>
      <networks><ip>::1</ip><ip>127.0.0.1</ip></networks>
      <grants><query>GRANT owner, reader</query></grants>
    </default>
  </users>
</clickhouse>
