<resources xmlns:xliff="urn:oasis:names:tc:xliff:document:1.2">
    <string name="app" translatable="false">Acme Drive</string>
    <!-- On a button -->
    <string name="cannot">You can\'t <b>delete</b> it.\nAsk <xliff:g id="who">%1$s</xliff:g> &amp; wait.</string>
    <string name="quoted">"Two  spaces, and it's fine"</string>
    <string name="alias">@string/cannot</string>
    <string name="rich"><![CDATA[Read <a href=\"x\">the terms</a>]]></string>
    <string-array name="days"><item>Monday</item><item>Tuesday</item></string-array>
</resources>
